/* The encoder and the decoders of a model of the kind "network", for network.c. */

#if MODEL_BEAT_PHASES
static float beat_phases[2 * MODEL_SENSORS]; /* sines, then cosines; 0 before the first beat */
#endif
#if MODEL_PULSES
static float triggers[MODEL_INJECTORS]; /* of the tick before */
#endif
#if MODEL_CHANNELS
static float pulse_counts[MODEL_COUNTS][MODEL_CHANNELS];
static float min_ages_ms[MODEL_CHANNELS]; /* before the next pulse */
#endif

static void reset_coders(void)
{
#if MODEL_BEAT_PHASES
    memset(beat_phases, 0, sizeof beat_phases);
#endif
#if MODEL_PULSES
    memset(triggers, 0, sizeof triggers);
#endif
#if MODEL_CHANNELS
    memset(pulse_counts, 0, sizeof pulse_counts);
    memset(min_ages_ms, 0, sizeof min_ages_ms);
    memset(pulse_ages_ms, 0, sizeof pulse_ages_ms);
#endif
}

/* Returns the position of a time in a period, from 0 to 1. A float could not hold the time. */
static inline double get_phase(int64_t time_us, int16_t remainder_ns, double ahead_ms, double period_ms)
{
    double periods = ((double)(time_us * 1000 + remainder_ns) * 1e-6 + ahead_ms) * (1 / period_ms);
    return periods - floor(periods);
}

static inline float get_clock_angle(int64_t time_us, int16_t remainder_ns)
{
    return 6.2831853f * (float)get_phase(time_us, remainder_ns, 0, MODEL_CLOCK_PERIOD_MS);
}

/* inputs = [sensors; goals; clock; beat traces; beat phases; pulse traces; pulse counts] */
static void encode_inputs(const PaceloopReading *reading)
{
    float *next = inputs;
    for (int i = 0; i < MODEL_SENSORS; i++)
        *next++ = scale_sensor(reading->sensors[i]);
#if MODEL_GOALS
    double position = MODEL_REFERENCE_SAMPLES *
        get_phase(reading->time_us, reading->remainder_ns, MODEL_GOAL_AHEAD_MS, MODEL_REFERENCE_PERIOD_MS);
    size_t sample = (size_t)position;
    float fraction = (float)(position - (double)sample);
    const float *before = model.reference + sample % MODEL_REFERENCE_SAMPLES * MODEL_GOALS;
    const float *after = model.reference + (sample + 1) % MODEL_REFERENCE_SAMPLES * MODEL_GOALS;
    for (int i = 0; i < MODEL_GOALS; i++) {
        float goal = before[i] + fraction * (after[i] - before[i]);
        *next++ = (goal - (MODEL_GOAL_DIFFERENCE ? reading->sensors[i] : MODEL_CENTRE)) / MODEL_HALF_RANGE;
    }
#endif
#if MODEL_HARMONICS
    float angle = get_clock_angle(reading->time_us, reading->remainder_ns);
    for (int n = 1; n <= MODEL_HARMONICS; n++, next++) {
        next[0] = sinf(angle * (float)n);
        next[MODEL_HARMONICS] = cosf(angle * (float)n);
    }
    next += MODEL_HARMONICS;
#endif
    next = encode_beat_traces(next);
#if MODEL_BEAT_PHASES
    for (const PaceloopBeat *beat = reading->beats; beat < reading->beats + reading->beat_count; beat++) {
        float beat_angle = get_clock_angle(beat->time_us, beat->remainder_ns);
        beat_phases[beat->sensor] = sinf(beat_angle);
        beat_phases[MODEL_SENSORS + beat->sensor] = cosf(beat_angle);
    }
    memcpy(next, beat_phases, sizeof beat_phases);
    next += 2 * MODEL_SENSORS;
#endif
#if MODEL_CHANNELS
    for (int trace = 0; trace < MODEL_PULSE_TRACES; trace++)
        for (int channel = 0; channel < MODEL_CHANNELS; channel++)
            *next++ = compute_trace(pulse_ages_ms[channel], model.pulse_traces_ms[trace]);
    memcpy(next, pulse_counts, sizeof pulse_counts);
#endif
}

/* NaN stays NaN, which the plant calls a miss. */
static inline float decode_amplitude(size_t injector, float fraction)
{
    float low = model.injectors.low[injector], high = model.injectors.high[injector];
    float amplitude = fraction * high;
    return amplitude < low ? low : amplitude > high ? high : amplitude;
}

#if MODEL_PULSES
/* outputs = [triggers; widths]. A pulse starts where a trigger rises through zero. */
static void decode_outputs(const PaceloopReading *reading, PaceloopAnswer *answer)
{
    (void)reading;
    for (size_t i = 0; i < MODEL_INJECTORS; i++) {
        float before = triggers[i], now = triggers[i] = outputs[i];
        float fraction = outputs[MODEL_INJECTORS + i];
        if (before < 0 && now >= 0)
            add_pulse(answer, i, model.injectors.high[i],
                      (fraction > 1 ? 1 : fraction) * model.widths_ms[i],
                      (MODEL_LEAD_TICKS + before / (before - now)) * (float)(1e3 / MODEL_RATE_HZ));
    }
}
#else
/* outputs = [held amplitudes], and with channels [pulse amplitudes; pulse widths; countdowns] */
static void decode_outputs(const PaceloopReading *reading, PaceloopAnswer *answer)
{
    (void)reading;
    for (size_t i = 0; i < MODEL_INJECTORS; i++)
        answer->amplitudes[i] = decode_amplitude(i, outputs[i]);
#if MODEL_CHANNELS
    for (size_t channel = 0; channel < MODEL_CHANNELS; channel++) {
        float countdown = outputs[3 * MODEL_INJECTORS + channel];
        float offset_ms = MODEL_HORIZON_MS - countdown * MODEL_COUNTDOWN_MS;
        offset_ms = offset_ms < 0 ? 0 : offset_ms;
        float interval_ms = pulse_ages_ms[channel] + offset_ms;
        if (!(countdown > 0 && interval_ms >= min_ages_ms[channel]))
            continue;
        for (int i = 0; i < MODEL_COUNTS; i++) {
            float count = interval_ms < model.count_gaps_ms[i] ? pulse_counts[i][channel] + 1 : 1;
            pulse_counts[i][channel] = count > model.count_limits[i] ? model.count_limits[i] : count;
        }
        pulse_ages_ms[channel] = -offset_ms;
        min_ages_ms[channel] = model.min_intervals_ms[channel];
        for (size_t i = 0; i < MODEL_INJECTORS; i++)
            if (model.channels[i] == channel)
                add_pulse(answer, i, decode_amplitude(i, outputs[MODEL_INJECTORS + i]),
                          limit_width(outputs[2 * MODEL_INJECTORS + i]), offset_ms);
    }
#endif
}
#endif
