/* An in-memory port with a stopped clock, and a controller whose answer shows all of its input. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "paceloop.h"

#define MAX_BYTES 4096
#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "%s\n", #condition), abort()))

static uint8_t input[2 * MAX_BYTES], output[MAX_BYTES];
static size_t input_size, input_index, output_size;
static unsigned long step_count;
static uint32_t now_us;

static int read_byte(uint32_t timeout_ms)
{
    (void)timeout_ms;
    return input_index < input_size ? input[input_index++] : PACELOOP_NO_BYTE;
}

static void write_byte(uint8_t byte)
{
    if (output_size < sizeof output)
        output[output_size++] = byte;
}

static uint32_t get_time_us(void)
{
    return now_us;
}

static void step(const PaceloopPlant *plant, const PaceloopReading *reading, PaceloopAnswer *answer)
{
    step_count++;
    REQUIRE(plant->sensor_count <= PACELOOP_MAX_SENSORS);
    REQUIRE(plant->injector_count <= PACELOOP_MAX_INJECTORS);
    REQUIRE(reading->beat_count <= PACELOOP_MAX_BEATS);
    REQUIRE(reading->sample_count <= PACELOOP_MAX_SAMPLES);
    for (size_t i = 0; i < plant->injector_count && i < plant->sensor_count; i++)
        answer->amplitudes[i] = reading->sensors[i];
    for (size_t i = 0; i < reading->beat_count; i++) {
        size_t sensor = reading->beats[i].sensor;
        int32_t offset_us = (int32_t)(reading->beats[i].time_us - reading->time_us);
        REQUIRE(sensor < plant->sensor_count);
        paceloop_add_marker(answer, (PaceloopMarker){plant->sensors[sensor].name, offset_us,
                                                     plant->budget_us, (int)sensor});
    }
    int lead = paceloop_find_lead(plant->injectors, plant->injector_count, "ventricle");
    if (reading->beat_count > 0 && lead >= 0) {
        paceloop_add_pulse(answer, (size_t)lead, plant->injectors[lead].high, 400, 7350);
        paceloop_cancel_on(answer, 0, 0);
        paceloop_cancel_on(answer, 1, 2500);
        paceloop_add_pulse(answer, 0, plant->sensors[0].low, plant->actuator_delay_us, -1);
    }
    paceloop_add_value(answer, "ms", (float)(reading->time_us % 1000000) / 1000);
    paceloop_add_value(answer, "last", (float)reading->last_delay_us + (float)reading->last_status);
    if (reading->activity >= 0)
        paceloop_add_value(answer, "activity", reading->activity);
    if (reading->sample_count > 0)
        paceloop_add_value(answer, "sample", reading->electrogram[reading->sample_count - 1][0]);
}

static const PaceloopController controller = {.name = "echo", .step = step};
static const PaceloopPort port = {read_byte, write_byte, get_time_us};
static PaceloopSerial device;

static size_t parse_hex(const char *text, uint8_t *bytes)
{
    size_t size = 0;
    for (int length; size < MAX_BYTES && sscanf(text, " %2hhx%n", &bytes[size], &length) == 1;
         size++)
        text += length;
    return size;
}
