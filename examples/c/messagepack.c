#include "messagepack.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define VERSION 1
#define MAX_TIME_MS 1e15 /* so that microseconds fit 64 bits */

typedef enum { INVALID, OTHER, BOOLEAN, INTEGER, FLOAT, TEXT, ARRAY, MAP } Kind;

/* `body` follows the header: a text's bytes, a container's first item, or the next value. */
typedef struct {
    Kind kind;
    double number;
    uint64_t size; /* bytes of a text or an opaque value; items of an array; entries of a map */
    const uint8_t *body;
} Value;

static const char *const STATUS_NAMES[] = {
    "", "applied", "", "timeout", "late", "no_controller", "undecodable", "oversized",
    "unknown_type", "wrong_type", "wrong_length", "not_finite", "bad_pulse", "wrong_run",
    "future_tick", "reading_dropped", "reading_reordered", "currents_dropped", "currents_reordered",
    "device_reset", "overrun_step", "overrun_wake", "overrun_stall"};

static const uint8_t *input_end;
static char run[64 + 1];
static uint8_t output[1024 + 12 * PACELOOP_OUTPUT_BYTES];
static size_t output_size;

static Value parse_value(const uint8_t *next)
{
    /* For each marker from 0xC0: the kind, and the width of the field that follows. */
    static const struct {
        uint8_t kind, width;
    } formats[32] = {{OTHER, 0},   {INVALID, 0}, {BOOLEAN, 0}, {BOOLEAN, 0}, {OTHER, 1},
                     {OTHER, 2},   {OTHER, 4},   {OTHER, 1},   {OTHER, 2},   {OTHER, 4},
                     {FLOAT, 4},   {FLOAT, 8},   {INTEGER, 1}, {INTEGER, 2}, {INTEGER, 4},
                     {INTEGER, 8}, {INTEGER, 1}, {INTEGER, 2}, {INTEGER, 4}, {INTEGER, 8},
                     {OTHER, 0},   {OTHER, 0},   {OTHER, 0},   {OTHER, 0},   {OTHER, 0},
                     {TEXT, 1},    {TEXT, 2},    {TEXT, 4},    {ARRAY, 2},   {ARRAY, 4},
                     {MAP, 2},     {MAP, 4}};
    const Value invalid = {INVALID, 0, 0, input_end};
    if (next >= input_end)
        return invalid;
    uint8_t marker = *next++;
    Value value = {INTEGER, 0, 0, next};
    if (marker < 0x80 || marker >= 0xE0) {
        value.number = marker < 0x80 ? marker : marker - 256;
    } else if (marker < 0xC0) {
        value.kind = marker < 0x90 ? MAP : marker < 0xA0 ? ARRAY : TEXT;
        value.size = marker & (value.kind == TEXT ? 31 : 15);
    } else {
        int width = formats[marker - 0xC0].width;
        if (width > input_end - next)
            return invalid;
        bool is_negative = marker >= 0xD0 && marker <= 0xD3 && *next >= 0x80;
        union {
            uint64_t bits;
            double number;
        } field = {is_negative ? UINT64_MAX : 0};
        for (int i = 0; i < width; i++)
            field.bits = field.bits << 8 | *value.body++;
        union {
            uint32_t bits;
            float number;
        } single = {(uint32_t)field.bits};
        value.kind = (Kind)formats[marker - 0xC0].kind;
        if (value.kind == FLOAT)
            value.number = width == 4 ? (double)single.number : field.number;
        else if (value.kind == INTEGER)
            value.number = is_negative ? -1 - (double)~field.bits : (double)field.bits;
        else if (value.kind == BOOLEAN)
            value.number = marker & 1;
        else if (marker >= 0xD4 && marker <= 0xD8) /* fixext */
            value.size = 1 + (1u << (marker - 0xD4));
        else /* an ext has a type byte as well */
            value.size = field.bits + (marker >= 0xC7 && marker <= 0xC9);
    }
    return value.size <= (uint64_t)(input_end - value.body) ? value : invalid;
}

/* Returns the value that follows `value` and all that it contains. */
static Value skip_value(Value value)
{
    for (uint64_t remaining = 1; remaining > 0 && value.kind != INVALID; remaining--) {
        bool is_container = value.kind == ARRAY || value.kind == MAP;
        if (is_container)
            remaining += value.kind == MAP ? 2 * value.size : value.size;
        value = parse_value(value.body + (is_container ? 0 : value.size));
    }
    return value;
}

static bool is_text(Value value, const char *text)
{
    return value.kind == TEXT && value.size == strlen(text) &&
           !memcmp(value.body, text, strlen(text));
}

static Value get_field(Value map, const char *name)
{
    Value key = parse_value(map.body);
    for (uint64_t i = 0; map.kind == MAP && i < map.size; i++, key = skip_value(skip_value(key)))
        if (is_text(key, name))
            return skip_value(key);
    return parse_value(input_end);
}

static size_t get_length(Value array)
{
    return array.kind == ARRAY ? (size_t)array.size : 0;
}

/* Removes the first item of `array`, and returns it. */
static Value pop_item(Value *array, Value *next)
{
    if (get_length(*array) == 0)
        return parse_value(input_end);
    Value item = next->body ? *next : parse_value(array->body);
    *next = skip_value(item);
    array->size--;
    return item;
}

/* Returns `fallback` unless `value` is a number from `min` to `max`. */
static double get_number(Value value, double min, double max, double fallback)
{
    bool is_number = value.kind == INTEGER || value.kind == FLOAT;
    return is_number && value.number >= min && value.number <= max ? value.number : fallback;
}

static float get_float(Value value)
{
    return (float)get_number(value, -3e38, 3e38, 0);
}

/* Rounds down, with a tolerance of 0.1 us, as the compact encoding does. */
static int64_t to_microseconds(double time_ms)
{
    return (int64_t)floor(time_ms * 1000 + 0.1);
}

static int16_t get_remainder_ns(double time_ms)
{
    return (int16_t)lround((time_ms * 1000 - (double)to_microseconds(time_ms)) * 1000);
}

static uint32_t get_duration_us(Value map, const char *name)
{
    return (uint32_t)to_microseconds(get_number(get_field(map, name), 0, 4e6, 0));
}

/* A text that does not fit becomes empty. */
static void copy_text(Value value, char *text, size_t capacity)
{
    size_t size = value.kind == TEXT && value.size < capacity ? (size_t)value.size : 0;
    memcpy(text, value.body, size);
    text[size] = '\0';
}

static void decode_leads(Value group, PaceloopLead *leads, size_t count)
{
    Value low = get_field(group, "low"), high = get_field(group, "high"), next[4] = {{0}};
    Value positions = get_field(group, "positions"), names = get_field(group, "names");
    for (PaceloopLead *lead = leads; lead < leads + count; lead++) {
        Value position = pop_item(&positions, &next[0]), coordinate = {0};
        lead->row = (int16_t)get_number(pop_item(&position, &coordinate), 0, INT16_MAX, -1);
        lead->col = (int16_t)get_number(pop_item(&position, &coordinate), 0, INT16_MAX, -1);
        lead->low = get_float(pop_item(&low, &next[1]));
        lead->high = get_float(pop_item(&high, &next[2]));
        copy_text(pop_item(&names, &next[3]), lead->name, sizeof lead->name);
    }
}

/* Returns NULL, or why the plant cannot be served. */
static const char *decode_welcome(Value message, PaceloopPlant *plant)
{
    Value sensors = get_field(message, "sensors"), injectors = get_field(message, "injectors");
    Value sheet = get_field(message, "sheet"), next = {0};
    double rate_hz = get_number(get_field(message, "rate_hz"), 1, 1e6, 0);
    if (get_number(get_field(message, "version"), VERSION, VERSION, 0) != VERSION)
        return "the plant speaks another version of the protocol";
    plant->sensor_count = get_length(get_field(sensors, "high"));
    plant->injector_count = get_length(get_field(injectors, "high"));
    if (plant->sensor_count > PACELOOP_MAX_SENSORS ||
        plant->injector_count > PACELOOP_MAX_INJECTORS)
        return PACELOOP_TOO_MANY_LEADS;
    copy_text(get_field(message, "run"), run, sizeof run);
    plant->timeout_ms =
        (uint32_t)ceil(1000 * get_number(get_field(message, "timeout_s"), 0, 4e6, 0));
    if (!run[0] || rate_hz == 0 || !plant->timeout_ms)
        return "the welcome is malformed";
    plant->rate_hz = (float)rate_hz;
    plant->tick_us = (uint32_t)to_microseconds(1000 / rate_hz);
    plant->budget_us = get_duration_us(message, "budget_ms");
    plant->actuator_delay_us = get_duration_us(message, "actuator_delay_ms");
    plant->rows = (uint32_t)get_number(pop_item(&sheet, &next), 0, UINT32_MAX, 0);
    plant->cols = (uint32_t)get_number(pop_item(&sheet, &next), 0, UINT32_MAX, 0);
    plant->is_lockstep = get_field(message, "lockstep").number != 0;
    plant->is_wrapped = get_field(message, "wrap").number != 0;
    copy_text(get_field(sensors, "unit"), plant->sensor_unit, sizeof plant->sensor_unit);
    copy_text(get_field(injectors, "unit"), plant->injector_unit, sizeof plant->injector_unit);
    decode_leads(sensors, plant->sensors, plant->sensor_count);
    decode_leads(injectors, plant->injectors, plant->injector_count);
    return NULL;
}

static PaceloopStatus decode_status(Value status)
{
    for (size_t code = PACELOOP_APPLIED; code < sizeof STATUS_NAMES / sizeof *STATUS_NAMES; code++)
        if (is_text(status, STATUS_NAMES[code]))
            return (PaceloopStatus)code;
    return status.kind == TEXT ? PACELOOP_OTHER_MISS : PACELOOP_NO_STATUS;
}

/* The wire has one array per sensor, and the reading one row per sample. */
static void decode_electrogram(Value channels, PaceloopReading *reading, size_t sensor_count)
{
    static Value samples[PACELOOP_MAX_SENSORS], next[PACELOOP_MAX_SENSORS];
    Value channel = {0};
    if (get_length(channels) != sensor_count || sensor_count == 0)
        return;
    for (size_t i = 0; i < sensor_count; i++) {
        samples[i] = pop_item(&channels, &channel);
        next[i].body = NULL;
    }
    while (get_length(samples[0]) > 0) {
        float *row = paceloop_append_samples(reading);
        for (size_t i = 0; i < sensor_count; i++)
            row[i] = get_float(pop_item(&samples[i], &next[i]));
    }
}

/* Returns false if the reading is malformed, of another run, or old. */
static bool decode_reading(Value message, PaceloopSession *session)
{
    PaceloopReading *reading = &session->reading;
    size_t sensor_count = session->plant.sensor_count;
    Value sensors = get_field(message, "sensors"), beats = get_field(message, "beats");
    Value last = get_field(message, "last"), next[2] = {{0}};
    double tick = get_number(get_field(message, "tick"), 0, MAX_TIME_MS, -1);
    double time_ms = get_number(get_field(message, "time_ms"), 0, MAX_TIME_MS, -1);
    if (time_ms < 0 || !is_text(get_field(message, "run"), run) ||
        get_length(sensors) != sensor_count ||
        !paceloop_begin_reading(session, (int64_t)tick, to_microseconds(time_ms)))
        return false;
    reading->remainder_ns = get_remainder_ns(time_ms);
    reading->last_status = decode_status(get_field(last, "status"));
    reading->last_delay_us = get_duration_us(last, "delay_ms");
    reading->activity = (float)get_number(get_field(message, "activity"), 0, 1, -1);
    for (size_t i = 0; i < sensor_count; i++)
        reading->sensors[i] = get_float(pop_item(&sensors, &next[0]));
    while (get_length(beats) > 0) {
        Value beat = pop_item(&beats, &next[1]);
        double sensor = get_number(get_field(beat, "sensor"), 0, (double)sensor_count - 1, -1);
        double beat_ms = get_number(get_field(beat, "time_ms"), -MAX_TIME_MS, MAX_TIME_MS, time_ms);
        if (sensor >= 0)
            paceloop_append_beat(reading,
                                 (PaceloopBeat){to_microseconds(beat_ms), get_remainder_ns(beat_ms),
                                                (uint16_t)sensor});
    }
    decode_electrogram(get_field(message, "electrogram"), reading, sensor_count);
    return true;
}

PaceloopMessage decode_messagepack(PaceloopSession *session, const uint8_t *data, size_t size)
{
    static char reason[4096];
    input_end = data + size;
    Value message = parse_value(data), type = get_field(message, "type");
    if (is_text(type, "reading"))
        return decode_reading(message, session) ? PACELOOP_READING : PACELOOP_IGNORED;
    if (is_text(type, "welcome") && session->state == PACELOOP_AWAITING_WELCOME) {
        session->error = decode_welcome(message, &session->plant);
        return session->error ? PACELOOP_FAILURE : PACELOOP_WELCOME;
    }
    if (!is_text(type, "bye") && !is_text(type, "refuse"))
        return PACELOOP_IGNORED;
    Value text = get_field(message, "reason");
    text.size = text.size < sizeof reason ? text.size : sizeof reason - 1;
    copy_text(text, reason, sizeof reason);
    session->error = reason;
    return is_text(type, "bye") ? PACELOOP_BYE : PACELOOP_REFUSE;
}

/* Writes `marker`, then the low `width` bytes of `field`, highest first. */
static void put_header(uint8_t marker, uint64_t field, int width)
{
    for (int i = width; i >= 0; i--, output_size++)
        if (output_size < sizeof output)
            output[output_size] = i == width ? marker : (uint8_t)(field >> 8 * i);
}

#define PUT_MAP(count) put_header(0xDE, (count), 2)
#define PUT_ARRAY(count) put_header(0xDC, (count), 2)
#define PUT_INTEGER(value) put_header(0xCF, (uint64_t)(value), 8)

static void put_text(const char *text)
{
    text = text ? text : "";
    put_header(0xDA, strlen(text), 2);
    while (*text)
        put_header((uint8_t)*text++, 0, 0);
}

static void put_number(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    put_header(0xCB, bits, 8);
}

static void put_text_field(const char *key, const char *text)
{
    put_text(key);
    put_text(text);
}

static void put_number_field(const char *key, double value)
{
    put_text(key);
    put_number(value);
}

static void put_integer_field(const char *key, int64_t value)
{
    put_text(key);
    PUT_INTEGER(value);
}

static void encode_pulse(const PaceloopPulse *pulse)
{
    bool has_start = false;
    for (size_t i = 0; i < pulse->cancel_count; i++)
        has_start = has_start || pulse->cancels[i].from_us > 0;
    PUT_MAP(5u + has_start);
    put_integer_field("injector", pulse->injector);
    put_number_field("amplitude", (double)pulse->amplitude);
    put_number_field("width_ms", pulse->width_us / 1e3);
    put_number_field("offset_ms", pulse->offset_us / 1e3);
    put_text("cancel_on");
    PUT_ARRAY(pulse->cancel_count);
    for (size_t i = 0; i < pulse->cancel_count; i++)
        PUT_INTEGER(pulse->cancels[i].sensor);
    if (has_start) {
        put_text("cancel_from_ms");
        PUT_ARRAY(pulse->cancel_count);
        for (size_t i = 0; i < pulse->cancel_count; i++) /* the inverse of to_microseconds */
            put_number(fmax(10.0 * pulse->cancels[i].from_us - 1, 0) / 1e4);
    }
}

static void encode_answer(const PaceloopSession *session)
{
    const PaceloopAnswer *answer = &session->answer;
    PUT_MAP(6u + (answer->marker_count || answer->value_count ? 2 : 0));
    put_text_field("type", "currents");
    put_text_field("run", run);
    put_integer_field("tick", session->reading.tick);
    put_number_field("compute_us", session->step_us);
    put_text("amplitudes");
    PUT_ARRAY(session->plant.injector_count);
    for (size_t i = 0; i < session->plant.injector_count; i++)
        put_number((double)answer->amplitudes[i]);
    put_text("pulses");
    PUT_ARRAY(answer->pulse_count);
    for (size_t i = 0; i < answer->pulse_count; i++)
        encode_pulse(&answer->pulses[i]);
    if (!answer->marker_count && !answer->value_count)
        return;
    put_text("markers");
    PUT_ARRAY(answer->marker_count);
    for (size_t i = 0; i < answer->marker_count; i++) {
        const PaceloopMarker *marker = &answer->markers[i];
        PUT_MAP(3u + (marker->sensor >= 0));
        put_text_field("label", marker->label);
        put_number_field("offset_ms", marker->offset_us / 1e3);
        put_number_field("duration_ms", marker->duration_us / 1e3);
        if (marker->sensor >= 0)
            put_integer_field("sensor", marker->sensor);
    }
    put_text("values");
    PUT_MAP(answer->value_count);
    for (size_t i = 0; i < answer->value_count; i++)
        put_number_field(answer->values[i].name, (double)answer->values[i].value);
}

static void encode_hello(const char *name)
{
    const char *role = getenv("PACELOOP_ROLE"), *token = getenv("PACELOOP_TOKEN");
    PUT_MAP(5);
    put_text_field("type", "hello");
    put_integer_field("version", VERSION);
    put_text_field("name", name);
    put_text_field("role", role ? role : "active");
    put_text_field("token", token);
}

size_t encode_messagepack(const PaceloopSession *session, PaceloopMessage type,
                          const uint8_t **data)
{
    output_size = 0;
    if (type == PACELOOP_ANSWER) {
        encode_answer(session);
    } else if (type == PACELOOP_HELLO) {
        encode_hello(session->controller->name);
    } else {
        bool is_ready = type == PACELOOP_READY;
        PUT_MAP(2);
        put_text_field("type", is_ready ? "ready" : type == PACELOOP_BYE ? "bye" : "refuse");
        put_text_field(is_ready ? "run" : "reason", is_ready ? run : session->error);
    }
    *data = output;
    return output_size <= sizeof output ? output_size : 0;
}
