/* The controller that a program or an image runs: demand.c, ddd.c, network.c, or your own. */
#ifndef POLICY_H
#define POLICY_H

#include "paceloop.h"

extern const PaceloopController policy;

#endif
