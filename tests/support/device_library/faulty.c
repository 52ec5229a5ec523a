/* Firmware that holds a current, and fails at tick 20 in the way that FAILURE selects. */
#include "policy.h"

enum { NONE, INVALID_INSTRUCTION, STACK_OVERFLOW, LOCKUP, RESET, TOO_MANY_PULSES };

static bool has_seen_tick_0; /* false after a reset */

static int recurse(volatile int depth)
{
    return depth < 0 ? 0 : recurse(depth + 1) + depth;
}

static void step(const PaceloopPlant *plant, const PaceloopReading *reading, PaceloopAnswer *answer)
{
    (void)plant;
    answer->amplitudes[0] = 0.5f;
    has_seen_tick_0 = has_seen_tick_0 || reading->tick == 0;
    if (reading->tick != 20 || !has_seen_tick_0)
        return;
    if (FAILURE == INVALID_INSTRUCTION)
        __builtin_trap();
    if (FAILURE == STACK_OVERFLOW)
        recurse(0);
    if (FAILURE == LOCKUP)
        __asm__ volatile("cpsid f; udf 0");
    if (FAILURE == RESET)
        for (*(volatile uint32_t *)0xE000ED0C = 0x05FA0004;;) { /* SYSRESETREQ */
        }
    for (int i = 0; FAILURE == TOO_MANY_PULSES && i <= PACELOOP_MAX_PULSES; i++)
        paceloop_add_pulse(answer, 0, 1, 1000, 0);
}

const PaceloopController policy = {.name = "faulty", .step = step};
