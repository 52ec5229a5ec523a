/* A DDD pacemaker at the defaults of the built-in `ddd`. Times are in microseconds, and a period
 * includes its start but not its end.
 *
 * A pace is sent up to a tick and a budget in advance, and the plant cancels it if a beat comes
 * first. So the timers learn of a pace only once its time has passed. */
#include "policy.h"

#define LOWER_INTERVAL_US 1000000 /* 60 a minute */
#define UPPER_INTERVAL_US 500000  /* 120 a minute */
#define AV_DELAY_US 150000
#define VRP_US 320000
#define PVARP_US 250000
#define VENTRICULAR_BLANKING_US 40000 /* after an atrial pace */
#define ATRIAL_BLANKING_US 60000      /* after any pace or ventricular sense */
#define PULSE_WIDTH_US 400
#define PULSE_VOLTS 3.5f /* on a lead in volts; otherwise a pulse has the lead's limit */

#define PMT_BEAT_COUNT 8 /* tracked beats at the upper rate, after which one PVARP is longer */
#define PMT_TOLERANCE_US 8000
#define PMT_PVARP_US 500000

#define FAST_INTERVAL_US 352941 /* an atrium above 170 a minute */
#define MAX_FAST_COUNT 8
#define SWITCH_CYCLE_COUNT 20 /* ventricular cycles with a fast atrium, before the switch to VVI */
#define FALLBACK_US 60000000

#define HALF_STEP_US 26   /* the plant starts a pulse at the nearest step of its solver */
#define RESPONSE_US 30000 /* a pace that captures is sensed within this */
#define NEVER_US (INT64_MIN / 2)

typedef enum { ATRIUM, VENTRICLE, NO_CHAMBER } Chamber;

static struct {
    int64_t ventricular_event_us, escape_us, pvarp_end_us, av_start_us, atrial_pace_us;
    int64_t atrial_beat_us; /* refractory senses included */
    int64_t switched_us;
    int32_t fallback_start_interval_us;
    int pmt_count, fast_count, fast_cycle_count;
    bool is_av_running, is_av_sensed, is_switched;
} timers;

static struct {
    enum { NO_PACE, SENT, APPLIED, UNKNOWN } status;
    Chamber chamber;
    int64_t time_us, reading_tick, reading_us;
    int64_t alert_us[2]; /* per chamber, the time from which a sense cancels it */
} pace;

static int sensors[2], injectors[2];
static float amplitudes[2];
static bool is_started;

static int64_t get_later(int64_t first_us, int64_t second_us)
{
    return first_us > second_us ? first_us : second_us;
}

static int64_t clamp_interval(int64_t interval_us, int64_t min_us, int64_t max_us)
{
    return interval_us < min_us ? min_us : interval_us > max_us ? max_us : interval_us;
}

static int64_t get_ventricular_alert_us(void)
{
    return get_later(timers.ventricular_event_us + VRP_US, timers.atrial_pace_us + VENTRICULAR_BLANKING_US);
}

static void count_atrial_beat(int64_t time_us)
{
    if (time_us - timers.atrial_beat_us < FAST_INTERVAL_US)
        timers.fast_count += timers.fast_count < MAX_FAST_COUNT;
    else
        timers.fast_count -= timers.fast_count > 0;
    timers.atrial_beat_us = time_us;
}

/* Returns the escape interval of the cycle that starts at `time_us`. */
static int64_t update_mode_switch(int64_t time_us, int64_t cycle_us)
{
    if (time_us - timers.atrial_beat_us > 2 * LOWER_INTERVAL_US)
        timers.fast_count = 0; /* an atrium that has stopped gives no slow interval to count */
    if (timers.fast_count == 0) {
        timers.fast_cycle_count = 0;
        timers.is_switched = false;
    } else if (!timers.is_switched && (timers.fast_cycle_count > 0 || timers.fast_count >= MAX_FAST_COUNT - 1)) {
        timers.is_switched = ++timers.fast_cycle_count > SWITCH_CYCLE_COUNT;
        timers.switched_us = time_us;
        timers.fallback_start_interval_us = (int32_t)clamp_interval(cycle_us, UPPER_INTERVAL_US, LOWER_INTERVAL_US);
    }
    if (!timers.is_switched)
        return LOWER_INTERVAL_US;
    uint64_t elapsed_us = (uint64_t)clamp_interval(time_us - timers.switched_us, 0, FALLBACK_US);
    uint64_t span_us = (uint64_t)(LOWER_INTERVAL_US - timers.fallback_start_interval_us);
    return timers.fallback_start_interval_us + (int64_t)(span_us * elapsed_us / FALLBACK_US);
}

static void start_cycle(int64_t time_us, bool is_paced)
{
    int64_t cycle_us = time_us - timers.ventricular_event_us;
    bool is_tracked = is_paced && timers.is_av_running && timers.is_av_sensed && !timers.is_switched;
    timers.pmt_count = is_tracked && cycle_us <= UPPER_INTERVAL_US + PMT_TOLERANCE_US ? timers.pmt_count + 1 : 0;
    timers.pvarp_end_us = time_us + (timers.pmt_count == PMT_BEAT_COUNT ? PMT_PVARP_US : PVARP_US);
    timers.pmt_count %= PMT_BEAT_COUNT;
    timers.escape_us = time_us + update_mode_switch(time_us, cycle_us);
    timers.ventricular_event_us = time_us;
    timers.is_av_running = false;
}

static void start_av_delay(int64_t time_us, bool is_sensed)
{
    timers.av_start_us = time_us;
    timers.is_av_running = true;
    timers.is_av_sensed = is_sensed;
}

/* Returns the label of the sense if it is an event, else NULL. */
static const char *handle_sense(Chamber chamber, int64_t time_us)
{
    if (chamber == VENTRICLE) {
        if (time_us < get_ventricular_alert_us())
            return NULL;
        start_cycle(time_us, false);
        return "VS";
    }
    if (time_us < get_later(timers.ventricular_event_us, timers.atrial_pace_us) + ATRIAL_BLANKING_US)
        return NULL;
    count_atrial_beat(time_us);
    if (timers.is_av_running || time_us < timers.pvarp_end_us)
        return NULL;
    start_av_delay(time_us, true);
    return "AS";
}

static void handle_pace(Chamber chamber, int64_t time_us)
{
    if (chamber == VENTRICLE) {
        start_cycle(time_us, true);
    } else {
        count_atrial_beat(time_us);
        start_av_delay(time_us, false);
        timers.atrial_pace_us = time_us;
    }
}

static void handle_outcome(const PaceloopReading *reading)
{
    if (pace.status != SENT)
        return;
    if (reading->tick - 1 != pace.reading_tick) { /* the reading with the outcome was skipped */
        pace.status = UNKNOWN;
    } else if (reading->last_status == PACELOOP_APPLIED) {
        pace.status = APPLIED;
        pace.time_us = get_later(pace.time_us, pace.reading_us + reading->last_delay_us);
    } else {
        pace.status = NO_PACE;
    }
}

/* Commits a pace whose time has passed. If its outcome is unknown, only a capture commits it. */
static void resolve_pace(int64_t time_us, Chamber sensed)
{
    if (pace.status == NO_PACE || time_us < pace.time_us)
        return;
    if (pace.status == UNKNOWN && time_us > pace.time_us + RESPONSE_US) {
        pace.status = NO_PACE;
    } else if (pace.status != UNKNOWN || sensed == pace.chamber) {
        handle_pace(pace.chamber, pace.time_us);
        pace.status = NO_PACE;
    }
}

/* Sends the next pace, if the next answer could be too late for it. */
static void send_due_pace(const PaceloopPlant *plant, const PaceloopReading *reading, PaceloopAnswer *answer)
{
    pace.chamber = timers.is_switched || timers.is_av_running ? VENTRICLE : ATRIUM;
    if (timers.is_switched)
        pace.time_us = timers.escape_us;
    else if (timers.is_av_running) /* waiting for the upper rate stretches the AV delay */
        pace.time_us = get_later(timers.av_start_us + AV_DELAY_US, timers.ventricular_event_us + UPPER_INTERVAL_US);
    else
        pace.time_us = timers.escape_us - AV_DELAY_US;
    if (pace.time_us - reading->time_us >= plant->tick_us + plant->budget_us + plant->actuator_delay_us)
        return;
    pace.status = SENT;
    pace.reading_tick = reading->tick;
    pace.reading_us = reading->time_us;
    pace.alert_us[ATRIUM] = pace.chamber == ATRIUM ? timers.pvarp_end_us : INT64_MAX;
    pace.alert_us[VENTRICLE] = get_ventricular_alert_us();
    paceloop_add_pulse(answer, (size_t)injectors[pace.chamber], amplitudes[pace.chamber], PULSE_WIDTH_US,
                       (int32_t)get_later(pace.time_us - reading->time_us, 0));
    for (int chamber = pace.chamber; chamber <= VENTRICLE; chamber++)
        paceloop_cancel_on(answer, (size_t)sensors[chamber],
                           (int32_t)get_later(pace.alert_us[chamber] - reading->time_us, 0));
}

static void step(const PaceloopPlant *plant, const PaceloopReading *reading, PaceloopAnswer *answer)
{
    if (!is_started)
        timers.escape_us = reading->time_us + LOWER_INTERVAL_US;
    is_started = true;
    handle_outcome(reading);
    for (const PaceloopBeat *beat = reading->beats; beat < reading->beats + reading->beat_count; beat++) {
        Chamber chamber = beat->sensor == sensors[ATRIUM]      ? ATRIUM
                          : beat->sensor == sensors[VENTRICLE] ? VENTRICLE
                                                               : NO_CHAMBER;
        resolve_pace(beat->time_us - HALF_STEP_US, chamber);
        if (chamber == NO_CHAMBER)
            continue;
        if (beat->time_us >= pace.alert_us[chamber])
            pace.status = NO_PACE;
        const char *label = handle_sense(chamber, beat->time_us);
        int32_t offset_us = (int32_t)(beat->time_us - reading->time_us);
        if (label)
            paceloop_add_marker(answer, (PaceloopMarker){label, offset_us, 0, beat->sensor});
    }
    resolve_pace(reading->time_us, NO_CHAMBER);
    if (pace.status == NO_PACE)
        send_due_pace(plant, reading, answer);
}

static const char *start(const PaceloopPlant *plant)
{
    static const char *const names[] = {"atrium", "ventricle"};
    bool is_in_volts = plant->injector_unit[0] == 'V' && !plant->injector_unit[1];
    for (int chamber = ATRIUM; chamber <= VENTRICLE; chamber++) {
        sensors[chamber] = paceloop_find_lead(plant->sensors, plant->sensor_count, names[chamber]);
        injectors[chamber] = paceloop_find_lead(plant->injectors, plant->injector_count, names[chamber]);
        if (sensors[chamber] < 0 || injectors[chamber] < 0)
            return "it needs leads named atrium and ventricle; try a scenario such as av-block";
        amplitudes[chamber] = is_in_volts ? PULSE_VOLTS : plant->injectors[injectors[chamber]].high;
    }
    timers.ventricular_event_us = timers.pvarp_end_us = NEVER_US;
    timers.atrial_pace_us = timers.atrial_beat_us = NEVER_US;
    timers.pmt_count = timers.fast_count = timers.fast_cycle_count = 0;
    timers.is_av_running = timers.is_switched = is_started = false;
    pace.status = NO_PACE;
    return NULL;
}

const PaceloopController policy = {.name = "ddd in C", .start = start, .step = step};
