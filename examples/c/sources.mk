# Shared with ../firmware. C is the path of this directory.
SESSION = $(C)/paceloop/paceloop.c
SERIAL = $(C)/paceloop/paceloop_serial.c
WARNINGS = -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wdouble-promotion
MODEL_FLAGS = -DMODEL_HEADER='"$(abspath $(MODEL))"' -DPACELOOP_CONFIG='"network_config.h"'
FLAGS = -std=c99 -I$(C) -I$(C)/paceloop $(WARNINGS) $(CFLAGS) $(CPPFLAGS) $(DEFINES) \
	$(if $(MODEL),$(MODEL_FLAGS))
