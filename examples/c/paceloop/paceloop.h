/* The paceloop device library: C99, no heap, no dependency, no floating-point arithmetic.
 * Copy this directory into your firmware, and:
 *
 *     static const PaceloopController controller = {.name = "mine", .step = step};
 *     static const PaceloopPort port = {read_byte, write_byte, get_time_us};
 *     static PaceloopSerial device;
 *
 *     paceloop_open_serial(&device, &controller, &port);
 *     for (;;)
 *         paceloop_poll(&device.session, 100);
 */
#ifndef PACELOOP_H
#define PACELOOP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Buffer sizes. Set them alike for every source file, with -D or in the header PACELOOP_CONFIG. */
#ifdef PACELOOP_CONFIG
#include PACELOOP_CONFIG
#endif
#ifndef PACELOOP_MAX_SENSORS
#define PACELOOP_MAX_SENSORS 2
#endif
#ifndef PACELOOP_MAX_INJECTORS
#define PACELOOP_MAX_INJECTORS 2
#endif
#ifndef PACELOOP_MAX_NAME_BYTES
#define PACELOOP_MAX_NAME_BYTES 16 /* with the terminator; a longer lead name becomes empty */
#endif
#ifndef PACELOOP_MAX_BEATS
#define PACELOOP_MAX_BEATS (2 * PACELOOP_MAX_SENSORS + 8) /* per reading; the newest are kept */
#endif
#ifndef PACELOOP_MAX_SAMPLES
#define PACELOOP_MAX_SAMPLES 0 /* of the electrogram, per sensor; the newest are kept */
#endif
#ifndef PACELOOP_MAX_PULSES
#define PACELOOP_MAX_PULSES PACELOOP_MAX_INJECTORS /* per answer */
#endif
#ifndef PACELOOP_MAX_CANCELS
#define PACELOOP_MAX_CANCELS 2 /* per pulse */
#endif
#ifndef PACELOOP_MAX_MARKERS
#define PACELOOP_MAX_MARKERS 6 /* per answer; at most 32 */
#endif
#ifndef PACELOOP_MAX_VALUES
#define PACELOOP_MAX_VALUES 2 /* per answer; at most 32 */
#endif
/* The serial buffers hold the largest messages that those limits allow, with labels of up to 8
 * bytes on average. */
#ifndef PACELOOP_INPUT_BYTES
#define PACELOOP_WELCOME_BYTES                                                                     \
    (64 + (PACELOOP_MAX_SENSORS + PACELOOP_MAX_INJECTORS) * (13 + PACELOOP_MAX_NAME_BYTES))
#define PACELOOP_READING_BYTES                                                                     \
    (40 + 4 * PACELOOP_MAX_SENSORS * (1 + PACELOOP_MAX_SAMPLES) + 7 * PACELOOP_MAX_BEATS)
#define PACELOOP_INPUT_BYTES                                                                       \
    (PACELOOP_WELCOME_BYTES > PACELOOP_READING_BYTES ? PACELOOP_WELCOME_BYTES                      \
                                                     : PACELOOP_READING_BYTES)
#endif
#ifndef PACELOOP_OUTPUT_BYTES
#define PACELOOP_OUTPUT_BYTES                                                                  \
    (112 + 4 * PACELOOP_MAX_INJECTORS + (16 + 6 * PACELOOP_MAX_CANCELS) * PACELOOP_MAX_PULSES + \
     19 * PACELOOP_MAX_MARKERS + 13 * PACELOOP_MAX_VALUES)
#endif

typedef struct {
    float low, high;
    int16_t row, col; /* -1 if the plant is not tissue */
    char name[PACELOOP_MAX_NAME_BYTES];
} PaceloopLead;

typedef struct {
    float rate_hz;
    uint32_t tick_us, budget_us, actuator_delay_us, timeout_ms;
    uint32_t rows, cols; /* 0 if the plant is not tissue */
    bool is_lockstep, is_wrapped;
    size_t sensor_count, injector_count;
    char sensor_unit[16], injector_unit[16];
    PaceloopLead sensors[PACELOOP_MAX_SENSORS], injectors[PACELOOP_MAX_INJECTORS];
} PaceloopPlant;

/* The statuses of the protocol, with their codes in the compact encoding. */
typedef enum {
    PACELOOP_NO_STATUS, /* at tick 0 */
    PACELOOP_APPLIED,
    PACELOOP_OTHER_MISS,
    PACELOOP_TIMEOUT,
    PACELOOP_LATE,
    PACELOOP_NO_CONTROLLER,
    PACELOOP_UNDECODABLE,
    PACELOOP_OVERSIZED,
    PACELOOP_UNKNOWN_TYPE,
    PACELOOP_WRONG_TYPE,
    PACELOOP_WRONG_LENGTH,
    PACELOOP_NOT_FINITE,
    PACELOOP_BAD_PULSE,
    PACELOOP_WRONG_RUN,
    PACELOOP_FUTURE_TICK,
    PACELOOP_READING_DROPPED,
    PACELOOP_READING_REORDERED,
    PACELOOP_CURRENTS_DROPPED,
    PACELOOP_CURRENTS_REORDERED,
    PACELOOP_DEVICE_RESET,
    PACELOOP_OVERRUN_STEP,
    PACELOOP_OVERRUN_WAKE,
    PACELOOP_OVERRUN_STALL
} PaceloopStatus;

/* Times are on the plant's clock. `remainder_ns` adds to `time_us`, and is 0 on a serial line. */
typedef struct {
    int64_t time_us;
    int16_t remainder_ns;
    uint16_t sensor;
} PaceloopBeat;

typedef struct {
    int64_t tick, time_us;
    int16_t remainder_ns;
    PaceloopStatus last_status; /* of tick - 1 */
    uint32_t last_delay_us;     /* from that reading to the injectors, if it was applied */
    float activity;             /* 0 to 1; -1 without such a sensor */
    float sensors[PACELOOP_MAX_SENSORS];
    size_t beat_count, sample_count;
    PaceloopBeat beats[PACELOOP_MAX_BEATS]; /* since the last step, oldest first */
    /* In mV, one row per whole ms, ending at `time_us`. */
    float electrogram[PACELOOP_MAX_SAMPLES + !PACELOOP_MAX_SAMPLES][PACELOOP_MAX_SENSORS];
} PaceloopReading;

/* Offsets count from the reading's time. */
typedef struct {
    float amplitude;
    uint32_t width_us, offset_us;
    uint16_t injector, cancel_count;
    struct {
        uint32_t sensor, from_us;
    } cancels[PACELOOP_MAX_CANCELS];
} PaceloopPulse;

typedef struct {
    const char *label;
    int32_t offset_us;
    uint32_t duration_us;
    int sensor; /* -1 for none */
} PaceloopMarker;

/* Set `amplitudes` directly, and the rest with the functions below. */
typedef struct {
    float amplitudes[PACELOOP_MAX_INJECTORS]; /* held until the next answer */
    size_t pulse_count, marker_count, value_count;
    bool has_overflowed;
    PaceloopPulse pulses[PACELOOP_MAX_PULSES];
    PaceloopMarker markers[PACELOOP_MAX_MARKERS];
    struct {
        const char *name;
        float value;
    } values[PACELOOP_MAX_VALUES];
} PaceloopAnswer;

typedef struct {
    const char *name;
    /* Optional. Called before each run, for slow set-up. Returns NULL, or why it refuses. */
    const char *(*start)(const PaceloopPlant *plant);
    /* `answer` comes in empty, with zero amplitudes. */
    void (*step)(const PaceloopPlant *plant, const PaceloopReading *reading,
                 PaceloopAnswer *answer);
} PaceloopController;

/* Returns the index of the lead called `name`, or -1. */
int paceloop_find_lead(const PaceloopLead *leads, size_t count, const char *name);

/* A pulse that is already due starts on arrival. Exceeding a limit on pulses or cancels ends the
 * run with an error. */
void paceloop_add_pulse(PaceloopAnswer *answer, size_t injector, float amplitude, uint32_t width_us,
                        int32_t offset_us);
/* Lets a beat at `sensor`, from the offset `from_us` on, cancel the pulse that was added last. */
void paceloop_cancel_on(PaceloopAnswer *answer, size_t sensor, int32_t from_us);
/* These only annotate the log, and return false if the answer is full. The text is not copied. */
bool paceloop_add_marker(PaceloopAnswer *answer, PaceloopMarker marker);
bool paceloop_add_value(PaceloopAnswer *answer, const char *name, float value);

typedef enum {
    PACELOOP_NO_MESSAGE,
    PACELOOP_WELCOME, /* the values from here to PACELOOP_BYE are compact headers */
    PACELOOP_READY,
    PACELOOP_REFUSE,
    PACELOOP_BYE,
    PACELOOP_HELLO,
    PACELOOP_READING,
    PACELOOP_ANSWER,
    PACELOOP_IGNORED,
    PACELOOP_FAILURE
} PaceloopMessage;

typedef enum {
    PACELOOP_IDLE,
    PACELOOP_AWAITING_WELCOME,
    PACELOOP_AWAITING_READING,
    PACELOOP_RUNNING
} PaceloopState;

typedef struct PaceloopSession PaceloopSession;

/* A transport with its encoding. paceloop_serial.c is one. */
typedef struct {
    /* Decodes the next message into the session. With a refusal, a bye or a failure it sets
     * `error`. */
    PaceloopMessage (*receive)(PaceloopSession *session, uint32_t timeout_ms);
    /* The reason of a refusal or a bye is `error`. Returns false if the message does not fit. */
    bool (*send)(PaceloopSession *session, PaceloopMessage type);
    bool is_lossy; /* the handshake must be repeated */
} PaceloopLink;

struct PaceloopSession {
    const PaceloopController *controller;
    const PaceloopLink *link;
    uint32_t (*get_time_us)(void);
    const char *error; /* why the run ended; NULL after an orderly end */
    PaceloopState state;
    bool is_answer_due;
    uint32_t polled_us, sent_us, stepped_us; /* instants */
    uint32_t decoding_us, step_us;           /* durations */
    uint64_t silence_us;
    PaceloopPlant plant;
    PaceloopReading reading;
    PaceloopAnswer answer;
};

/* Handles what has arrived, or arrives within `timeout_ms`, which may be 0. Returns false when a
 * run ends, with the cause in `error`. The next call begins another run. */
bool paceloop_poll(PaceloopSession *session, uint32_t timeout_ms);

/* Ends the run, and tells the plant `reason`. A fault handler may call it, if it then halts. */
void paceloop_abort(PaceloopSession *session, const char *reason);

enum { PACELOOP_NO_BYTE = -1, PACELOOP_PORT_CLOSED = -2 };

typedef struct {
    /* Returns the next byte, or one of the values above. It may return before the timeout. */
    int (*read_byte)(uint32_t timeout_ms);
    void (*write_byte)(uint8_t byte);
    uint32_t (*get_time_us)(void); /* monotonic; wraps at 2^32 */
} PaceloopPort;

typedef struct {
    PaceloopSession session;
    const PaceloopPort *port;
    uint32_t crc, timings_us[3];
    size_t input_size, output_size;
    uint8_t block_code, block_remaining; /* of COBS */
    bool is_short_form;
    uint8_t input[PACELOOP_INPUT_BYTES], output[PACELOOP_OUTPUT_BYTES];
} PaceloopSerial;

void paceloop_open_serial(PaceloopSerial *device, const PaceloopController *controller,
                          const PaceloopPort *port);

/* For links. The first returns false for an old reading. The last returns the row to fill. */
#define PACELOOP_TOO_MANY_LEADS "the plant has more leads than PACELOOP_MAX_SENSORS or _INJECTORS"
bool paceloop_begin_reading(PaceloopSession *session, int64_t tick, int64_t time_us);
void paceloop_append_beat(PaceloopReading *reading, PaceloopBeat beat);
float *paceloop_append_samples(PaceloopReading *reading);

#endif
