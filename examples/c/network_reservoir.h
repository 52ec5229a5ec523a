/* The arithmetic of network.c: one step of a ModelBlock. */

/* -DDOUBLE_PRECISION makes states and sums doubles, for a readout that magnifies rounding. */
#ifdef DOUBLE_PRECISION
typedef double Real;
#else
typedef float Real;
#endif

/* Returns exp(x) - 1 for x <= 0, to float precision, in a quarter of newlib's instructions. */
static inline float compute_expm1(float x)
{
    if (!(x > -80))
        return x < 0 ? -1 : x; /* NaN stays NaN */
    int32_t exponent = (int32_t)(x * 1.442695f - 0.5f);
    float r = (x - (float)exponent * 0.693359375f) + (float)exponent * 2.1219444e-4f, scale;
    float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
    uint32_t bits = (uint32_t)(exponent + 127) << 23;
    memcpy(&scale, &bits, sizeof scale);
    return scale * (r + r * r * (0.5f + r * (1.0f / 6 + r * tail))) + (scale - 1);
}

/* Returns exp(-age_ms / trace_ms). A pulse that is still pending has a negative age. */
static inline float compute_trace(float age_ms, float trace_ms)
{
    float decay = 1 + compute_expm1(-fabsf(age_ms) / trace_ms);
    return age_ms < 0 ? 1 / decay : decay;
}

static Real compute_tanh(Real x)
{
#ifdef DOUBLE_PRECISION
    return tanh(x);
#else
    float decay = compute_expm1(-2 * fabsf(x)), magnitude = -decay / (2 + decay);
    return x < 0 ? -magnitude : magnitude;
#endif
}

static inline Real multiply_row(const ModelMatrix *matrix, size_t row, const Real *vector, size_t size)
{
    Real sum = 0;
    size_t first = matrix->starts ? matrix->starts[row] : row * size;
    size_t end = matrix->starts ? matrix->starts[row + 1] : first + size;
    if (matrix->levels && matrix->starts)
        for (size_t i = first; i < end; i++)
            sum += (Real)matrix->levels[i] * vector[matrix->columns[i]];
    else if (matrix->levels)
        for (size_t i = first; i < end; i++)
            sum += (Real)matrix->levels[i] * *vector++;
    else if (matrix->starts)
        for (size_t i = first; i < end; i++)
            sum += (Real)matrix->values[i] * vector[matrix->columns[i]];
    else if (matrix->values)
        for (size_t i = first; i < end; i++)
            sum += (Real)matrix->values[i] * *vector++;
    return matrix->levels ? sum * (Real)matrix->steps[row] : sum;
}

static Real features[MODEL_MOST_FEATURES];

static void advance_block(const ModelBlock *block, const float *model_inputs, Real *state,
                          float *block_outputs)
{
    size_t units = block->units, hidden = units * (1 + block->squared);
    bool is_recurrent = block->weights.values || block->weights.levels;
    Real *own_inputs = features + hidden;
    for (size_t i = 0; i < block->inputs; i++)
        own_inputs[i] = (Real)model_inputs[block->columns ? block->columns[i] : i];
    own_inputs[block->inputs] = 1;
    for (size_t i = 0; i < units; i++) {
        Real drive = multiply_row(&block->input_weights, i, own_inputs, block->inputs);
        drive += block->bias ? (Real)block->bias[i] : 0;
        drive += is_recurrent ? multiply_row(&block->weights, i, state, units) : 0;
        Real x = compute_tanh(drive);
        features[i] = block->leak ? state[i] + (Real)block->leak[i] * (x - state[i]) : x;
        if (block->squared)
            features[units + i] = features[i] * features[i];
    }
    for (size_t i = 0; i < units; i++)
        state[i] = features[i];
    for (size_t i = 0; i < block->outputs; i++)
        block_outputs[i] =
            (float)multiply_row(&block->readout, i, features, hidden + block->inputs + 1);
}
