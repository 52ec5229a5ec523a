/* Between host.c and the program's link: link_zmq.c or link_serial.c. */
#ifndef HOST_H
#define HOST_H

#include "paceloop.h"

/* Takes the program's arguments, and opens `*session`. Returns NULL, or an error message. */
const char *open_link(int count, char **arguments, PaceloopSession **session);

/* Flushes the last message before closing. */
void close_link(void);

uint32_t get_time_us(void);

#endif
