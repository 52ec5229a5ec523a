/* A VVI pacemaker as an FMI 2 or FMI 3 co-simulation unit (-DFMI=2 or 3).
 * FMPy requires every function of the standard: fmu_build.py adds those that fail if called. */
#include <stdbool.h>
#include <stdlib.h>

enum { SENSE, PACE, ESCAPE_MS, REFRACTORY_MS, SIGNAL, CURRENT, GAIN, VARIABLE_COUNT };
typedef struct {
    double values[VARIABLE_COUNT];
    long elapsed_ms;
} State;

static void *create_state(void) {
    State *state = calloc(1, sizeof *state);
    state->values[ESCAPE_MS] = 1000;
    state->values[REFRACTORY_MS] = 320;
    return state;
}

static int advance_state(State *state) {
    double *values = state->values;
    if (values[ESCAPE_MS] < 0) abort();
    if (values[SENSE] && state->elapsed_ms >= values[REFRACTORY_MS]) state->elapsed_ms = 0;
    values[PACE] = ++state->elapsed_ms >= values[ESCAPE_MS];
    if (values[PACE]) state->elapsed_ms = 0;
    values[CURRENT] = values[GAIN] * values[SIGNAL];
    return 0;
}

#define JOIN(prefix, version, name) prefix##version##name
#define EXPAND(version, name) JOIN(fmi, version, name)
#define API(name) EXPAND(FMI, name)
#define ACCESSORS(name, type)                                                            \
    int API(Get##name)(State * state, const unsigned *indices, size_t count, type *out) { \
        while (count--) out[count] = (type)state->values[indices[count]];                \
        return 0;                                                                        \
    }                                                                                    \
    int API(Set##name)(State * state, const unsigned *indices, size_t count, type *in) {  \
        while (count--) state->values[indices[count]] = in[count];                       \
        return 0;                                                                        \
    }
#define STATE_FUNCTIONS(name)                                                   \
    int API(Get##name)(State * state, State * *copy) {                          \
        *(*copy = malloc(sizeof *state)) = *state;                              \
        return 0;                                                               \
    }                                                                           \
    int API(Set##name)(State * state, State * copy) { return *state = *copy, 0; } \
    int API(Free##name)(State * state, State * *copy) { return free(*copy), 0; }

int API(EnterInitializationMode)(void) { return 0; }
int API(ExitInitializationMode)(void) { return 0; }
int API(DoStep)(State *state) { return advance_state(state); }
void API(FreeInstance)(State *state) { free(state); }
#if FMI == 2
void *fmi2Instantiate(void) { return create_state(); }
int fmi2SetupExperiment(void) { return 0; }
ACCESSORS(Real, double) ACCESSORS(Boolean, int) STATE_FUNCTIONS(FMUstate)
#else
void *fmi3InstantiateCoSimulation(void) { return create_state(); }
ACCESSORS(Float64, double) ACCESSORS(Boolean, bool) STATE_FUNCTIONS(FMUState)
#endif
