/* The serial link: the compact encoding, in frames of 0x00, COBS(message, CRC-32), 0x00.
 * The manual's serial.md defines both. */
#include "paceloop.h"

#define VERSION 1
#define CRC_BYTES 4
#define CRC_INITIAL 0xFFFFFFFFu
#define CRC_RESIDUE 0xDEBB20E3u /* the state after any message and its own CRC */
#define FULL_BLOCK 0xFF         /* the COBS code of 254 bytes that no zero follows */
#define MESSAGEPACK 0x80        /* a first byte from here up */
#define APPLIED_BASE 32         /* a last outcome from here up is a delay */
#define MAX_TEXT_BYTES 100
#define MAX_TIME (UINT64_C(1) << 60) /* of a tick or a time, so that sums cannot overflow */

enum { ABSOLUTE = 1, TICK_MESSAGE = 0x40 };                                /* a tick's header */
enum { HAS_LAST = 2, HAS_BEATS = 4, HAS_ACTIVITY = 8, HAS_SAMPLES = 16 };  /* of a reading */
enum { HAS_AMPLITUDES = 2, HAS_PULSES = 4, HAS_MARKERS = 8, HAS_VALUES = 16 }; /* of an answer */
enum { HAS_LIMITS = 1, HAS_POSITION = 2, HAS_NAME = 4 };                   /* of a lead */
enum { HAS_AMPLITUDE = 1, HAS_CANCELS = 2, INJECTOR_SHIFT = 2 };           /* of a pulse */
enum { IS_LOCKSTEP = 1, IS_WRAPPED = 2 };

typedef union {
    float value;
    uint32_t bits;
} Float;

/* After an overrun or a value out of range, `is_valid` is false and reads return 0. */
typedef struct {
    const uint8_t *next, *end;
    bool is_valid;
} Reader;

static uint32_t update_crc(uint32_t crc, uint8_t byte)
{
    static const uint32_t table[16] = {0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC,
                                       0x76DC4190, 0x6B6B51F4, 0x4DB26158, 0x5005713C,
                                       0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C,
                                       0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C};
    crc ^= byte;
    crc = crc >> 4 ^ table[crc & 15];
    return crc >> 4 ^ table[crc & 15];
}

static uint8_t get_byte(Reader *reader)
{
    reader->is_valid = reader->is_valid && reader->next < reader->end;
    return reader->is_valid ? *reader->next++ : 0;
}

static uint64_t get_varint64(Reader *reader, uint64_t max)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 63; shift += 7) {
        uint8_t byte = get_byte(reader);
        value |= (uint64_t)(byte & 0x7F) << shift;
        if (value > max)
            break;
        if (byte < 0x80)
            return value;
    }
    reader->is_valid = false;
    return 0;
}

static uint32_t get_varint(Reader *reader)
{
    return (uint32_t)get_varint64(reader, UINT32_MAX);
}

static float get_float(Reader *reader)
{
    Float number = {.bits = 0};
    const uint8_t *bytes = reader->next;
    reader->is_valid = reader->is_valid && reader->end - bytes >= 4;
    if (reader->is_valid) {
        number.bits = bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 |
                      (uint32_t)bytes[3] << 24;
        reader->next += 4;
    }
    return number.value;
}

/* A text that does not fit becomes empty. */
static void get_text(Reader *reader, char *text, size_t capacity)
{
    uint32_t size = get_varint(reader);
    for (uint32_t i = 0; i < size && reader->is_valid; i++)
        text[size < capacity ? i : 0] = (char)get_byte(reader);
    text[size < capacity ? size : 0] = '\0';
}

static void get_leads(Reader *reader, PaceloopLead *leads, size_t count)
{
    float low = 0, high = 0;
    for (PaceloopLead *lead = leads; lead < leads + count; lead++) {
        uint8_t flags = get_byte(reader);
        if (flags & HAS_LIMITS) {
            low = get_float(reader);
            high = get_float(reader);
        }
        *lead = (PaceloopLead){.low = low, .high = high, .row = -1, .col = -1};
        if (flags & HAS_POSITION) {
            lead->row = (int16_t)get_varint64(reader, INT16_MAX);
            lead->col = (int16_t)get_varint64(reader, INT16_MAX);
        }
        if (flags & HAS_NAME)
            get_text(reader, lead->name, sizeof lead->name);
    }
}

/* Returns NULL, or why the plant cannot be served. */
static const char *decode_welcome(Reader *reader, PaceloopPlant *plant)
{
    if (get_varint(reader) != VERSION)
        return "the plant speaks another version of the protocol";
    plant->sensor_count = get_varint(reader);
    plant->injector_count = get_varint(reader);
    if (plant->sensor_count > PACELOOP_MAX_SENSORS ||
        plant->injector_count > PACELOOP_MAX_INJECTORS)
        return PACELOOP_TOO_MANY_LEADS;
    uint8_t flags = get_byte(reader);
    plant->is_lockstep = flags & IS_LOCKSTEP;
    plant->is_wrapped = flags & IS_WRAPPED;
    plant->rate_hz = get_float(reader);
    plant->tick_us = get_varint(reader);
    plant->budget_us = get_varint(reader);
    plant->actuator_delay_us = get_varint(reader);
    plant->timeout_ms = get_varint(reader);
    plant->rows = get_varint(reader);
    plant->cols = get_varint(reader);
    get_text(reader, plant->sensor_unit, sizeof plant->sensor_unit);
    get_text(reader, plant->injector_unit, sizeof plant->injector_unit);
    get_leads(reader, plant->sensors, plant->sensor_count);
    get_leads(reader, plant->injectors, plant->injector_count);
    return NULL;
}

static void get_floats(Reader *reader, float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = get_float(reader);
}

/* Returns false for a reading to ignore. */
static bool decode_reading(Reader *reader, PaceloopSerial *device, uint8_t flags)
{
    PaceloopSession *session = &device->session;
    PaceloopReading *reading = &session->reading;
    size_t sensor_count = session->plant.sensor_count;
    int64_t tick = reading->tick + 1, time_us = reading->time_us + session->plant.tick_us;
    if (flags & ABSOLUTE) {
        tick = (int64_t)get_varint64(reader, MAX_TIME);
        time_us = (int64_t)get_varint64(reader, MAX_TIME);
    } else if (reading->tick < 0) {
        return false;
    }
    if (!paceloop_begin_reading(session, tick, time_us))
        return false;
    device->is_short_form = !(flags & ABSOLUTE);
    if (flags & (ABSOLUTE | HAS_LAST)) {
        uint32_t last = flags & HAS_LAST ? get_varint(reader) : PACELOOP_NO_STATUS;
        reading->last_status = last < APPLIED_BASE ? (PaceloopStatus)last : PACELOOP_APPLIED;
        reading->last_delay_us = last < APPLIED_BASE ? 0 : last - APPLIED_BASE;
    }
    get_floats(reader, reading->sensors, sensor_count);
    for (uint32_t n = flags & HAS_BEATS ? get_varint(reader) : 0; n > 0 && reader->is_valid; n--) {
        uint32_t sensor = get_varint(reader), age_us = get_varint(reader);
        reader->is_valid = reader->is_valid && sensor < sensor_count;
        paceloop_append_beat(reading, (PaceloopBeat){time_us - age_us, 0, (uint16_t)sensor});
    }
    if (flags & HAS_ACTIVITY)
        reading->activity = get_float(reader);
    uint32_t row_count = flags & HAS_SAMPLES ? (uint32_t)get_varint64(reader, UINT16_MAX) : 0;
    for (; row_count > 0 && reader->is_valid; row_count--)
        get_floats(reader, paceloop_append_samples(reading), sensor_count);
    return true;
}

/* Decodes `input`, which holds the start of a message of `size` bytes with a valid CRC. */
static PaceloopMessage decode_message(PaceloopSerial *device, size_t size)
{
    PaceloopSession *session = &device->session;
    bool is_truncated = size >= sizeof device->input;
    if (is_truncated)
        size = sizeof device->input - 1;
    device->input[size] = 0; /* terminates a reason */
    Reader reader = {device->input, device->input + size, true};
    uint8_t header = get_byte(&reader);
    bool has_welcome = session->state != PACELOOP_AWAITING_WELCOME;
    PaceloopMessage type = PACELOOP_IGNORED;
    if (header >= MESSAGEPACK) { /* a bridge starts with such a bye */
        if (!has_welcome)
            return PACELOOP_IGNORED;
        session->error = "a new run begins";
        return PACELOOP_REFUSE;
    }
    if (header == PACELOOP_REFUSE || (header == PACELOOP_BYE && has_welcome)) {
        session->error = (const char *)reader.next;
        return (PaceloopMessage)header;
    }
    if (header == PACELOOP_WELCOME && !has_welcome) {
        if ((session->error = decode_welcome(&reader, &session->plant)))
            return PACELOOP_FAILURE;
        type = PACELOOP_WELCOME;
    } else if (header & TICK_MESSAGE && decode_reading(&reader, device, header)) {
        type = PACELOOP_READING;
    }
    if (type == PACELOOP_IGNORED || reader.is_valid)
        return type;
    session->error =
        is_truncated ? "a message exceeds PACELOOP_INPUT_BYTES" : "a message is malformed";
    return PACELOOP_FAILURE;
}

static void store_byte(PaceloopSerial *device, uint8_t byte)
{
    if (device->input_size < sizeof device->input)
        device->input[device->input_size] = byte;
    device->input_size += device->input_size < SIZE_MAX;
    device->crc = update_crc(device->crc, byte);
}

static void reset_input(PaceloopSerial *device)
{
    device->input_size = device->block_remaining = 0;
    device->block_code = FULL_BLOCK;
    device->crc = CRC_INITIAL;
}

/* Undoes COBS and computes the CRC byte by byte, so that little is left after the last one. */
static PaceloopMessage receive_message(PaceloopSession *session, uint32_t timeout_ms)
{
    PaceloopSerial *device = (PaceloopSerial *)session;
    int byte;
    for (; (byte = device->port->read_byte(timeout_ms)) > 0; timeout_ms = 0) {
        if (device->block_remaining > 0) {
            store_byte(device, (uint8_t)byte);
            device->block_remaining--;
            continue;
        }
        if (device->block_code != FULL_BLOCK)
            store_byte(device, 0);
        device->block_code = (uint8_t)byte;
        device->block_remaining = (uint8_t)(byte - 1);
    }
    if (byte == PACELOOP_NO_BYTE)
        return PACELOOP_NO_MESSAGE;
    if (byte < 0) {
        session->error = "the port was closed";
        return PACELOOP_FAILURE;
    }
    uint32_t start_us = session->get_time_us();
    size_t size = device->input_size;
    bool is_intact = size > CRC_BYTES && !device->block_remaining && device->crc == CRC_RESIDUE;
    reset_input(device);
    PaceloopMessage type = is_intact ? decode_message(device, size - CRC_BYTES) : PACELOOP_IGNORED;
    if (type == PACELOOP_READING)
        session->decoding_us = session->get_time_us() - start_us;
    return type;
}

static void put_byte(PaceloopSerial *device, uint32_t byte)
{
    if (device->output_size < sizeof device->output)
        device->output[device->output_size] = (uint8_t)byte;
    device->output_size++;
}

static void put_varint(PaceloopSerial *device, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        put_byte(device, (uint32_t)value | 0x80);
    put_byte(device, (uint32_t)value);
}

static void put_word(PaceloopSerial *device, uint32_t word)
{
    for (int shift = 0; shift < 32; shift += 8)
        put_byte(device, word >> shift);
}

static uint32_t get_bits(float value)
{
    return (Float){.value = value}.bits;
}

static uint32_t measure_text(const char *text, uint32_t max_size)
{
    uint32_t size = 0;
    while (text && size < max_size && text[size])
        size++;
    return size;
}

static void put_bytes(PaceloopSerial *device, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        put_byte(device, (uint8_t)bytes[i]);
}

static void put_text(PaceloopSerial *device, const char *text, uint32_t max_size)
{
    uint32_t size = measure_text(text, max_size);
    put_byte(device, size);
    put_bytes(device, text, size);
}

static void put_messagepack_integer(PaceloopSerial *device, uint32_t value)
{
    put_byte(device, 0xCD);
    put_byte(device, value >> 8);
    put_byte(device, value);
}

/* The one message in MessagePack, because it asks for the compact encoding. */
static void encode_hello(PaceloopSerial *device)
{
    static const char start[] =
        "\x86\244type\245hello\247version\1\250encoding\247compact\251max_beats";
    put_bytes(device, start, sizeof start - 1);
    put_messagepack_integer(device, PACELOOP_MAX_BEATS);
    put_bytes(device, "\253max_samples", 12);
    put_messagepack_integer(device, PACELOOP_MAX_SAMPLES);
    put_bytes(device, "\244name\xD9", 6);
    put_text(device, device->session.controller->name, 64);
}

static void encode_pulse(PaceloopSerial *device, const PaceloopPulse *pulse)
{
    const PaceloopPlant *plant = &device->session.plant;
    uint32_t amplitude = get_bits(pulse->amplitude), flags = pulse->cancel_count ? HAS_CANCELS : 0;
    if (pulse->injector >= plant->injector_count ||
        amplitude != get_bits(plant->injectors[pulse->injector].high))
        flags |= HAS_AMPLITUDE;
    put_varint(device, (uint32_t)pulse->injector << INJECTOR_SHIFT | flags);
    if (flags & HAS_AMPLITUDE)
        put_word(device, amplitude);
    put_varint(device, pulse->width_us);
    put_varint(device, pulse->offset_us);
    if (pulse->cancel_count)
        put_varint(device, pulse->cancel_count);
    for (size_t i = 0; i < pulse->cancel_count; i++) {
        put_varint(device, pulse->cancels[i].sensor);
        put_varint(device, pulse->cancels[i].from_us);
    }
}

static void encode_answer(PaceloopSerial *device)
{
    const PaceloopSession *session = &device->session;
    const PaceloopAnswer *answer = &session->answer;
    uint32_t amplitude_bits = 0;
    for (size_t i = 0; i < session->plant.injector_count; i++)
        amplitude_bits |= get_bits(answer->amplitudes[i]);
    put_byte(device, TICK_MESSAGE | (device->is_short_form ? 0u : ABSOLUTE) |
                         (amplitude_bits ? HAS_AMPLITUDES : 0u) |
                         (answer->pulse_count ? HAS_PULSES : 0u) |
                         (answer->marker_count ? HAS_MARKERS : 0u) |
                         (answer->value_count ? HAS_VALUES : 0u));
    if (!device->is_short_form)
        put_varint(device, (uint64_t)session->reading.tick);
    for (size_t i = 0; amplitude_bits && i < session->plant.injector_count; i++)
        put_word(device, get_bits(answer->amplitudes[i]));
    if (answer->pulse_count)
        put_varint(device, answer->pulse_count);
    for (size_t i = 0; i < answer->pulse_count; i++)
        encode_pulse(device, &answer->pulses[i]);
    if (answer->marker_count)
        put_varint(device, answer->marker_count);
    for (size_t i = 0; i < answer->marker_count; i++) {
        const PaceloopMarker *marker = &answer->markers[i];
        uint32_t doubled = (uint32_t)marker->offset_us << 1;
        put_text(device, marker->label, MAX_TEXT_BYTES);
        put_varint(device, marker->offset_us < 0 ? ~doubled : doubled); /* zigzag */
        put_varint(device, marker->duration_us);
        put_varint(device, marker->sensor < 0 ? 0 : (uint32_t)marker->sensor + 1);
    }
    if (answer->value_count)
        put_varint(device, answer->value_count);
    for (size_t i = 0; i < answer->value_count; i++) {
        put_text(device, answer->values[i].name, MAX_TEXT_BYTES);
        put_word(device, get_bits(answer->values[i].value));
    }
}

/* A short answer omits timings that equal the previous ones. */
static void encode_timings(PaceloopSerial *device)
{
    const PaceloopSession *session = &device->session;
    uint32_t encoding_us = session->get_time_us() - session->stepped_us, *sent = device->timings_us;
    if (device->is_short_form && sent[0] == session->decoding_us && sent[1] == session->step_us &&
        sent[2] == encoding_us)
        return;
    put_varint(device, sent[0] = session->decoding_us);
    put_varint(device, sent[1] = session->step_us);
    put_varint(device, sent[2] = encoding_us);
}

/* Appends the CRC and applies COBS after the first delimiter, while the line carries that. */
static void write_frame(PaceloopSerial *device)
{
    void (*write_byte)(uint8_t) = device->port->write_byte;
    uint32_t crc = CRC_INITIAL;
    write_byte(0);
    for (size_t i = 0; i < device->output_size; i++)
        crc = update_crc(crc, device->output[i]);
    put_word(device, ~crc);
    const uint8_t *next = device->output, *end = next + device->output_size;
    for (bool has_more = true; has_more;) {
        size_t size = 0;
        while (size < FULL_BLOCK - 1 && next + size < end && next[size])
            size++;
        write_byte((uint8_t)(size + 1));
        for (size_t i = 0; i < size; i++)
            write_byte(*next++);
        has_more = next < end;
        next += has_more && size < FULL_BLOCK - 1; /* the zero */
    }
    write_byte(0);
}

static bool send_message(PaceloopSession *session, PaceloopMessage type)
{
    PaceloopSerial *device = (PaceloopSerial *)session;
    device->output_size = 0;
    if (type == PACELOOP_ANSWER) {
        encode_answer(device);
        encode_timings(device);
    } else if (type == PACELOOP_HELLO) {
        encode_hello(device);
    } else {
        put_byte(device, type);
        if (type != PACELOOP_READY)
            put_bytes(device, session->error, measure_text(session->error, MAX_TEXT_BYTES));
    }
    if (device->output_size + CRC_BYTES > sizeof device->output)
        return false;
    write_frame(device);
    return true;
}

void paceloop_open_serial(PaceloopSerial *device, const PaceloopController *controller,
                          const PaceloopPort *port)
{
    static const PaceloopLink link = {receive_message, send_message, true};
    for (size_t i = 0; i < sizeof *device; i++)
        ((uint8_t *)device)[i] = 0;
    device->session.controller = controller;
    device->session.link = &link;
    device->session.get_time_us = port->get_time_us;
    device->port = port;
    reset_input(device);
}
