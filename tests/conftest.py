import os
import signal

from hypothesis import HealthCheck, settings

pytest_plugins = [f"support.{name}_fixtures" for name in ("chamber", "device", "tip", "training")]

# The tests already fill the cores, so more BLAS threads would only spin.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# Under `nohup` or `&` these are ignored, and so they would be in the processes that tests signal.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
if os.name == "posix":
    signal.signal(signal.SIGHUP, signal.SIG_DFL)

# Seeded, quick, and indifferent to how busy the machine is.
settings.register_profile(
    "paceloop",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("paceloop")
