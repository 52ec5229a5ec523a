/* The hardware that main.c needs. To port the firmware, replace mps2_an386.c and mps2_an386.ld. */
#ifndef BOARD_H
#define BOARD_H

#include "paceloop.h"

/* Ready when main starts. */
extern const PaceloopPort board_port;

/* The board calls this on a processor fault, and halts when it returns. */
void report_fault(const char *reason);

#endif
