"""The environment variables that paceloop reads, or sets for its child processes."""

from paceloop_protocol.errors import ERROR_FILE_VARIABLE as ERROR_FILE_VARIABLE

ENDPOINT_VARIABLE = "PACELOOP_ENDPOINT"
ROLE_VARIABLE = "PACELOOP_ROLE"
TOKEN_VARIABLE = "PACELOOP_TOKEN"  # not an option, since other users can read a command line
IMPORT_PATH_VARIABLE = "PACELOOP_IMPORT_PATH"  # the parent's sys.path, for `module:Class`
# A private file of pickled assignments. Unlike a command line, it holds any value, of any size.
PARAMS_FILE_VARIABLE = "PACELOOP_PARAMS_FILE"

# Idle BLAS threads spin, which takes cores from the tick loop. numpy reads these on import.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
