# make                  a demand pacer
# make POLICY=ddd.c     a DDD pacemaker, or a controller of your own
# make MODEL=model.h    the network in a header from `paceloop export --to c`
# make serial           only the program that needs no libzmq
BUILD ?= build
CFLAGS ?= -O2
POLICY ?= $(if $(MODEL),network.c,demand.c)
C = .
include sources.mk

DEFINES += -D_DEFAULT_SOURCE $(if $(MODEL),,-DPACELOOP_CONFIG='"host_config.h"')
COMPILE = mkdir -p $(BUILD) && $(CC) $(FLAGS) $(LDFLAGS) $(SESSION) host.c $(POLICY)

# Always built afresh, so that a program never holds the model of the build before.
.PHONY: all zmq serial clean
all: zmq serial

zmq:
	$(COMPILE) link_zmq.c messagepack.c -o $(BUILD)/controller-zmq -lzmq -lm

serial:
	$(COMPILE) link_serial.c $(SERIAL) -o $(BUILD)/controller-serial -lm

clean:
	rm -f $(BUILD)/controller-zmq $(BUILD)/controller-serial
