/* Buffer sizes for a host, where memory is plentiful. */
#ifndef PACELOOP_MAX_SENSORS
#define PACELOOP_MAX_SENSORS 1024
#endif
#ifndef PACELOOP_MAX_INJECTORS
#define PACELOOP_MAX_INJECTORS 1024
#endif
#ifndef PACELOOP_MAX_SAMPLES
#define PACELOOP_MAX_SAMPLES 50 /* one tick at 20 Hz */
#endif
