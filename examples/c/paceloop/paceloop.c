/* The session: one run, from hello to bye, over any link. */
#include "paceloop.h"

#define STARTUP_TIMEOUT_MS 60000u /* for the welcome, and again for the first reading */
#define RETRY_US 500000u

int paceloop_find_lead(const PaceloopLead *leads, size_t count, const char *name)
{
    for (size_t index = 0; index < count; index++)
        for (size_t i = 0; i < PACELOOP_MAX_NAME_BYTES && leads[index].name[i] == name[i]; i++)
            if (!name[i])
                return (int)index;
    return -1;
}

static uint32_t clamp_offset(int32_t offset_us)
{
    return offset_us < 0 ? 0 : (uint32_t)offset_us;
}

void paceloop_add_pulse(PaceloopAnswer *answer, size_t injector, float amplitude, uint32_t width_us,
                        int32_t offset_us)
{
    if (answer->pulse_count == PACELOOP_MAX_PULSES) {
        answer->has_overflowed = true;
        return;
    }
    PaceloopPulse *pulse = &answer->pulses[answer->pulse_count++];
    pulse->injector = injector < UINT16_MAX ? (uint16_t)injector : UINT16_MAX;
    pulse->amplitude = amplitude;
    pulse->width_us = width_us;
    pulse->offset_us = clamp_offset(offset_us);
    pulse->cancel_count = 0;
}

void paceloop_cancel_on(PaceloopAnswer *answer, size_t sensor, int32_t from_us)
{
    PaceloopPulse *pulse = answer->pulse_count ? &answer->pulses[answer->pulse_count - 1] : NULL;
    if (!pulse || pulse->cancel_count == PACELOOP_MAX_CANCELS) {
        answer->has_overflowed = true;
        return;
    }
    pulse->cancels[pulse->cancel_count].sensor = (uint32_t)sensor;
    pulse->cancels[pulse->cancel_count++].from_us = clamp_offset(from_us);
}

bool paceloop_add_marker(PaceloopAnswer *answer, PaceloopMarker marker)
{
    if (answer->marker_count == PACELOOP_MAX_MARKERS)
        return false;
    answer->markers[answer->marker_count++] = marker;
    return true;
}

bool paceloop_add_value(PaceloopAnswer *answer, const char *name, float value)
{
    if (answer->value_count == PACELOOP_MAX_VALUES)
        return false;
    answer->values[answer->value_count].name = name;
    answer->values[answer->value_count++].value = value;
    return true;
}

bool paceloop_begin_reading(PaceloopSession *session, int64_t tick, int64_t time_us)
{
    PaceloopReading *reading = &session->reading;
    if (session->state == PACELOOP_AWAITING_WELCOME || tick <= reading->tick)
        return false;
    if (!session->is_answer_due)
        reading->beat_count = 0;
    if (!session->is_answer_due || tick - 1 != reading->tick)
        reading->sample_count = 0;
    reading->tick = tick;
    reading->time_us = time_us;
    reading->activity = -1;
    return true;
}

void paceloop_append_beat(PaceloopReading *reading, PaceloopBeat beat)
{
    if (reading->beat_count == PACELOOP_MAX_BEATS) {
        reading->beat_count--;
        for (size_t i = 0; i < reading->beat_count; i++)
            reading->beats[i] = reading->beats[i + 1];
    }
    reading->beats[reading->beat_count++] = beat;
}

float *paceloop_append_samples(PaceloopReading *reading)
{
#if PACELOOP_MAX_SAMPLES
    if (reading->sample_count == PACELOOP_MAX_SAMPLES) {
        reading->sample_count--;
        for (size_t row = 0; row < reading->sample_count; row++)
            for (size_t i = 0; i < PACELOOP_MAX_SENSORS; i++)
                reading->electrogram[row][i] = reading->electrogram[row + 1][i];
    }
    return reading->electrogram[reading->sample_count++];
#else
    return reading->electrogram[0];
#endif
}

void paceloop_abort(PaceloopSession *session, const char *reason)
{
    bool is_registered = session->state >= PACELOOP_AWAITING_READING;
    session->error = reason;
    session->state = PACELOOP_IDLE;
    if (session->link)
        session->link->send(session, is_registered ? PACELOOP_BYE : PACELOOP_REFUSE);
}

static void send_handshake(PaceloopSession *session, PaceloopState state)
{
    if (session->state != state)
        session->silence_us = 0;
    session->state = state;
    session->sent_us = session->polled_us = session->get_time_us();
    session->link->send(session,
                        state == PACELOOP_AWAITING_WELCOME ? PACELOOP_HELLO : PACELOOP_READY);
}

static void send_answer(PaceloopSession *session)
{
    PaceloopAnswer *answer = &session->answer;
    uint32_t start_us = session->get_time_us();
    for (size_t i = 0; i < session->plant.injector_count; i++)
        answer->amplitudes[i] = 0;
    answer->pulse_count = answer->marker_count = answer->value_count = 0;
    answer->has_overflowed = session->is_answer_due = false;
    session->controller->step(&session->plant, &session->reading, answer);
    session->stepped_us = session->get_time_us();
    session->step_us = session->stepped_us - start_us;
    if (session->state == PACELOOP_IDLE) /* the step called paceloop_abort */
        return;
    if (answer->has_overflowed)
        paceloop_abort(session, "an answer exceeds PACELOOP_MAX_PULSES or PACELOOP_MAX_CANCELS");
    else if (!session->link->send(session, PACELOOP_ANSWER))
        paceloop_abort(session, "an answer exceeds PACELOOP_OUTPUT_BYTES");
}

static void handle_message(PaceloopSession *session, PaceloopMessage type)
{
    const char *(*start)(const PaceloopPlant *) = session->controller->start;
    const char *reason = session->error;
    if (type == PACELOOP_READING) {
        session->state = PACELOOP_RUNNING;
        session->is_answer_due = true;
    } else if (type == PACELOOP_WELCOME) {
        if (start && (reason = start(&session->plant)))
            paceloop_abort(session, reason);
        else
            send_handshake(session, PACELOOP_AWAITING_READING);
    } else if (type == PACELOOP_BYE) {
        paceloop_abort(session, NULL);
        session->error = reason && reason[0] ? reason : NULL;
    } else if (type == PACELOOP_REFUSE) {
        session->state = PACELOOP_IDLE;
    } else if (type == PACELOOP_FAILURE) {
        paceloop_abort(session, reason);
    }
    if (session->state == PACELOOP_RUNNING) {
        session->silence_us = 0;
        session->polled_us = session->get_time_us();
    }
}

static void check_timeouts(PaceloopSession *session)
{
    uint32_t now_us = session->get_time_us();
    session->silence_us += now_us - session->polled_us;
    session->polled_us = now_us;
    bool is_running = session->state == PACELOOP_RUNNING;
    uint32_t timeout_ms = is_running ? session->plant.timeout_ms : STARTUP_TIMEOUT_MS;
    if (session->silence_us > (uint64_t)timeout_ms * 1000) {
        session->error = is_running
                             ? "the plant sent nothing for timeout_s"
                             : "no plant answered: it is not there, or it expects other keys";
        session->state = PACELOOP_IDLE;
    } else if (!is_running && session->link->is_lossy && now_us - session->sent_us >= RETRY_US) {
        send_handshake(session, session->state);
    }
}

bool paceloop_poll(PaceloopSession *session, uint32_t timeout_ms)
{
    PaceloopMessage type;
    if (session->state == PACELOOP_IDLE) {
        session->error = NULL;
        session->is_answer_due = false;
        session->reading.tick = -1;
        send_handshake(session, PACELOOP_AWAITING_WELCOME);
    }
    do { /* drains the queue, so that only the newest reading is answered */
        type = session->link->receive(session, session->is_answer_due ? 0 : timeout_ms);
        if (type != PACELOOP_NO_MESSAGE)
            handle_message(session, type);
    } while (type != PACELOOP_NO_MESSAGE && session->is_answer_due &&
             session->state != PACELOOP_IDLE);
    if (session->state != PACELOOP_IDLE) {
        if (session->is_answer_due)
            send_answer(session);
        else
            check_timeouts(session);
    }
    return session->state != PACELOOP_IDLE;
}
