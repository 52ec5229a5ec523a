/* Runs the echo state network in MODEL_HEADER: readings to inputs, to outputs, to currents. */
#include <math.h>
#include <string.h>

#include "policy.h"
#include MODEL_HEADER
#include "network_reservoir.h"

#define NEVER_MS 1e9f /* the age of an event that has not occurred */

static float inputs[MODEL_INPUTS], outputs[MODEL_OUTPUTS];
static Real states[MODEL_UNITS];

/* Events are kept as ages, which a float holds precisely however long the run is. */
#if MODEL_TRACES
static float beat_ages_ms[MODEL_SENSORS];
#endif
#if MODEL_CHANNELS
static float pulse_ages_ms[MODEL_CHANNELS];
#endif
static int64_t previous_ns;
static bool is_started;

static float scale_sensor(float value)
{
    return (value - MODEL_CENTRE) / MODEL_HALF_RANGE;
}

static float *encode_beat_traces(float *next)
{
#if MODEL_TRACES
    for (int trace = 0; trace < MODEL_TRACES; trace++)
        for (int i = 0; i < MODEL_SENSORS; i++)
            *next++ = compute_trace(beat_ages_ms[i], model.traces_ms[trace]);
#endif
    return next;
}

static inline float limit_width(float width_ms)
{
    return width_ms > MODEL_MAX_WIDTH_MS ? MODEL_MAX_WIDTH_MS : width_ms;
}

/* A width that is too short, or NaN, gives no pulse. */
static inline void add_pulse(PaceloopAnswer *answer, size_t injector, float amplitude,
                             float width_ms, float offset_ms)
{
    if (width_ms >= MODEL_MIN_WIDTH_MS)
        paceloop_add_pulse(answer, injector, amplitude, (uint32_t)(width_ms * 1000 + 0.5f),
                           (int32_t)(offset_ms * 1000 + 0.5f));
}

#if MODEL_ARRAY
#include "network_array.h"
#else
#include "network_general.h"
#endif

/* Converts in two halves, because converting an int64_t is a slow library call on a Cortex-M. */
static inline float to_milliseconds(int64_t duration_ns)
{
    return (float)(int32_t)(duration_ns / 65536) * 0.065536f + (float)(int32_t)(duration_ns % 65536) * 1e-6f;
}

static void update_ages(const PaceloopReading *reading)
{
    int64_t now_ns = reading->time_us * 1000 + reading->remainder_ns;
    float elapsed_ms = is_started ? to_milliseconds(now_ns - previous_ns) : 0;
    (void)elapsed_ms;
    previous_ns = now_ns;
    is_started = true;
#if MODEL_CHANNELS
    for (size_t channel = 0; channel < MODEL_CHANNELS; channel++)
        pulse_ages_ms[channel] += elapsed_ms;
#endif
#if MODEL_TRACES
    for (size_t i = 0; i < MODEL_SENSORS; i++)
        beat_ages_ms[i] += elapsed_ms;
    for (const PaceloopBeat *beat = reading->beats; beat < reading->beats + reading->beat_count; beat++)
        beat_ages_ms[beat->sensor] = to_milliseconds(now_ns - beat->time_us * 1000 - beat->remainder_ns);
#endif
}

static void step(const PaceloopPlant *plant, const PaceloopReading *reading, PaceloopAnswer *answer)
{
    Real *state = states;
    float *block_outputs = outputs;
    (void)plant;
    update_ages(reading);
    encode_inputs(reading);
    for (int i = 0; i < MODEL_BLOCKS; i++) {
        advance_block(model.blocks[i], inputs, state, block_outputs);
        state += model.blocks[i]->units;
        block_outputs += model.blocks[i]->outputs;
    }
    decode_outputs(reading, answer);
}

static void reset_state(void)
{
    memset(states, 0, sizeof states);
#if MODEL_TRACES
    for (size_t i = 0; i < MODEL_SENSORS; i++)
        beat_ages_ms[i] = NEVER_MS;
#endif
    is_started = false;
    reset_coders();
}

#ifndef MODEL_NO_TESTS
/* The sensors sweep the range that the network scales to -1..1, with a beat at each wrap. */
static void create_test_reading(int tick, PaceloopReading *reading)
{
    reading->time_us = 10000 * tick;
    reading->remainder_ns = 0;
    reading->beat_count = 0;
    for (int i = 0; i < MODEL_SENSORS; i++) {
        int phase = (3 * tick + 7 * i) % 32;
        reading->sensors[i] = MODEL_CENTRE + MODEL_HALF_RANGE * (15.5f - (float)phase) / 16;
        if (phase < 3)
            paceloop_append_beat(reading, (PaceloopBeat){reading->time_us - 2500, 0, (uint16_t)i});
    }
}

/* Uses the reading and the answer of the session that holds `plant`, which are free until tick 0. */
static bool passes_tests(const PaceloopPlant *plant)
{
    PaceloopSession *session = (PaceloopSession *)((uintptr_t)plant - offsetof(PaceloopSession, plant));
    const float *expected = model_test_outputs;
    reset_state();
    for (int tick = 0; tick < MODEL_TEST_TICKS; tick++) {
        create_test_reading(tick, &session->reading);
        session->answer.pulse_count = 0;
        step(plant, &session->reading, &session->answer);
#if MODEL_ARRAY
        compute_width_factor(&session->reading, 0);
#endif
        for (int i = 0; i < MODEL_OUTPUTS; i++, expected++) {
            float scale = fabsf(*expected) > 1 ? fabsf(*expected) : 1;
            if (!(fabsf(outputs[i] - *expected) <= MODEL_TEST_TOLERANCE * scale))
                return false;
        }
    }
    return true;
}
#endif

static bool has_same_leads(const ModelLeads *trained, const char *unit, const PaceloopLead *leads,
                           size_t count)
{
    const int32_t *at = trained->positions;
    for (size_t i = 0; i < count; i++) {
        bool moved = at && leads[i].row >= 0 &&
                     (leads[i].row != at[2 * i] || leads[i].col != at[2 * i + 1]);
        if (moved || leads[i].low != trained->low[i] || leads[i].high != trained->high[i])
            return false;
    }
    return strcmp(unit, trained->unit) == 0;
}

static const char *start(const PaceloopPlant *plant)
{
    if (plant->rate_hz != (float)MODEL_RATE_HZ)
        return "the model was trained at another rate";
    if (plant->sensor_count != MODEL_SENSORS ||
        !has_same_leads(&model.sensors, plant->sensor_unit, plant->sensors, MODEL_SENSORS))
        return "the model was trained for other sensors";
    if (plant->injector_count != MODEL_INJECTORS ||
        !has_same_leads(&model.injectors, plant->injector_unit, plant->injectors, MODEL_INJECTORS))
        return "the model was trained for other injectors";
#ifndef MODEL_NO_TESTS
    if (!passes_tests(plant))
        return "the network does not give the outputs of its test vectors";
#endif
    reset_state();
    return NULL;
}

const PaceloopController policy = {.name = "network in C", .start = start, .step = step};
