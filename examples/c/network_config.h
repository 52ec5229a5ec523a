/* Buffer sizes for the leads of MODEL_HEADER. A network uses no names, markers or cancellation. */
#define MODEL_SIZES_ONLY
#include MODEL_HEADER
#undef MODEL_SIZES_ONLY

#define PACELOOP_MAX_SENSORS MODEL_SENSORS
#define PACELOOP_MAX_INJECTORS MODEL_INJECTORS
#define PACELOOP_MAX_NAME_BYTES 1
#define PACELOOP_MAX_CANCELS 1
#define PACELOOP_MAX_MARKERS 1
#define PACELOOP_MAX_VALUES 1
