# make                  build/pacemaker.elf, a DDD pacemaker
# make MODEL=model.h    build/network.elf, the network in a header from `paceloop export --to c`
# make POLICY=mine.c    build/mine.elf, a controller of your own
BUILD ?= build
CROSS ?= arm-none-eabi-
STACK_BYTES ?= 512
C = ../c
include $(C)/sources.mk

ifdef MODEL
POLICY ?= $(C)/network.c
CFLAGS ?= -O2
STACK_BYTES = 1024
endif
CFLAGS ?= -Os
TARGET = -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16
LINK = -nostartfiles --specs=nano.specs -Wl,--gc-sections,--defsym=STACK_BYTES=$(STACK_BYTES) \
	-T mps2_an386.ld
ELF = $(BUILD)/$(if $(POLICY),$(basename $(notdir $(POLICY))),pacemaker).elf

# Always built afresh, so that an image never holds the model of the build before.
.PHONY: all clean
all:
	mkdir -p $(BUILD)
	$(CROSS)gcc $(TARGET) $(FLAGS) -g -ffunction-sections -fdata-sections $(LINK) $(LDFLAGS) \
		mps2_an386.c main.c $(SESSION) $(SERIAL) $(or $(POLICY),$(C)/ddd.c) -lm -o $(ELF)
	$(CROSS)size $(ELF)

clean:
	rm -f $(BUILD)/*.elf
