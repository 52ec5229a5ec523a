/* Paces the last injector ESCAPE_US after the last sensor's latest beat, or after its own pace.
 * In a heart with two chambers those leads are the ventricle's. */
#include "policy.h"

#define ESCAPE_US 1000000
#define REFRACTORY_US 250000 /* covers the beat that a pace evokes */
#define WIDTH_US 5000

static bool is_started, is_pace_sent;
static int64_t event_us; /* the latest beat or pace */

static const char *start(const PaceloopPlant *plant)
{
    is_started = is_pace_sent = false;
    bool has_leads = plant->sensor_count > 0 && plant->injector_count > 0;
    return has_leads ? NULL : "a demand pacer needs a sensor and an injector";
}

/* A pace is sent in advance, so it has occurred once its time has passed without a beat. */
static void confirm_pace(int64_t time_us)
{
    if (is_pace_sent && time_us > event_us + ESCAPE_US) {
        event_us += ESCAPE_US;
        is_pace_sent = false;
    }
}

static void step(const PaceloopPlant *plant, const PaceloopReading *reading, PaceloopAnswer *answer)
{
    size_t sensor = plant->sensor_count - 1, injector = plant->injector_count - 1;
    if (!is_started)
        event_us = reading->time_us;
    is_started = true;
    if (reading->last_status != PACELOOP_APPLIED)
        is_pace_sent = false; /* a miss cuts every pulse */
    for (const PaceloopBeat *beat = reading->beats; beat < reading->beats + reading->beat_count;
         beat++) {
        confirm_pace(beat->time_us);
        if (beat->sensor == sensor && beat->time_us >= event_us + REFRACTORY_US) {
            event_us = beat->time_us;
            is_pace_sent = false;
        }
    }
    confirm_pace(reading->time_us + 1);
    if (event_us + ESCAPE_US < reading->time_us)
        event_us = reading->time_us - ESCAPE_US; /* overdue after a miss */
    int64_t offset_us = event_us + ESCAPE_US - reading->time_us;
    if (is_pace_sent || offset_us >= plant->tick_us + plant->budget_us + plant->actuator_delay_us)
        return;
    is_pace_sent = true;
    paceloop_add_pulse(answer, injector, plant->injectors[injector].high, WIDTH_US,
                       (int32_t)offset_us);
    paceloop_cancel_on(answer, sensor, 0);
}

const PaceloopController policy = {.name = "demand pacer in C", .start = start, .step = step};
