/* The encoder and the decoder of a model of the kind "array", for network.c. */

static float recent_sensors[MODEL_LAG_TICKS + 1][MODEL_SENSORS]; /* the newest first */
static bool has_recent_sensors;

static void reset_coders(void)
{
    has_recent_sensors = false;
    for (size_t channel = 0; channel < MODEL_CHANNELS; channel++)
        pulse_ages_ms[channel] = NEVER_MS;
}

/* inputs = [mean; fractions below each level; beat fraction; pulse traces; sensors; beat traces] */
static void encode_inputs(const PaceloopReading *reading)
{
    float *next = inputs, sum = 0;
    for (int i = 0; i < MODEL_SENSORS; i++) {
        for (int lag = MODEL_LAG_TICKS; lag > 0; lag--)
            recent_sensors[lag][i] = has_recent_sensors ? recent_sensors[lag - 1][i] : reading->sensors[i];
        sum += recent_sensors[0][i] = reading->sensors[i];
    }
    has_recent_sensors = true;
    *next++ = scale_sensor(sum / MODEL_SENSORS);
    for (int level = 0; level < MODEL_LEVELS; level++) {
        int count = 0;
        for (int i = 0; i < MODEL_SENSORS; i++)
            count += reading->sensors[i] < model.levels[level];
        *next++ = (float)count / MODEL_SENSORS;
    }
    *next++ = MODEL_BEAT_GAIN * (float)reading->beat_count / MODEL_SENSORS;
    for (int channel = 0; channel < MODEL_CHANNELS; channel++)
        for (int trace = 0; trace < MODEL_PULSE_TRACES; trace++)
            *next++ = compute_trace(pulse_ages_ms[channel], model.pulse_traces_ms[trace]);
    for (int i = 0; i < MODEL_SENSORS * MODEL_TRACES; i++)
        *next++ = scale_sensor(reading->sensors[i]);
    encode_beat_traces(next);
}

/* The electrode block keeps no state. It uses the end of `states`, and the last of `outputs`. */
static float compute_width_factor(const PaceloopReading *reading, size_t injector)
{
    if (!model.electrode)
        return 1;
    float pair[] = {scale_sensor(reading->sensors[injector]),
                    scale_sensor(recent_sensors[MODEL_LAG_TICKS][injector])};
    Real *state = states + model.blocks[0]->units;
    for (size_t i = 0; i < model.electrode->units; i++)
        state[i] = 0;
    advance_block(model.electrode, pair, state, outputs + MODEL_CHANNELS + 1);
    return outputs[MODEL_OUTPUTS - 1];
}

/* outputs = [a trigger for each channel; a width in ms] */
static void decode_outputs(const PaceloopReading *reading, PaceloopAnswer *answer)
{
    for (size_t channel = 0; channel < MODEL_CHANNELS; channel++) {
        if (!(outputs[channel] > 0))
            continue;
        pulse_ages_ms[channel] = 0;
        for (size_t i = 0; i < MODEL_INJECTORS; i++) {
            float factor = model.channels[i] == channel ? compute_width_factor(reading, i) : 0;
            if (factor > 0)
                add_pulse(answer, i, model.injectors.high[i], limit_width(outputs[MODEL_CHANNELS] * factor), 0);
        }
    }
}
