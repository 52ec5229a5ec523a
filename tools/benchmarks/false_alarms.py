"""False alarms of the timing rules: right controllers at random legal settings, at 20 and 100 Hz.

python tools/benchmarks/false_alarms.py                  # every mode, 200 settings, 8 probes each
python tools/benchmarks/false_alarms.py ddd --count 5 --probes 0   # 0: all of verify but tissue
python tools/benchmarks/false_alarms.py ddd --controller examples/ddd.py:Ddd

Half of the probes of a run are drawn from the directed ones, and half from the random search. The
clock of each run wraps in its first seconds. A rate-responsive mode has activity in half its runs.
"""

import argparse
import random
import sys

from paceloop_controller.pacemakers.settings import MODES, SETTINGS, Settings, resolve_settings
from paceloop_controller.registry import parse_controller
from paceloop_controller.spec import ParameterSpec
from paceloop_protocol.errors import InputError
from paceloop_tools.analysis.metrics.timing_rules.events import TOLERANCE_MS, Violation
from paceloop_tools.verification.timing.campaign import Plan, run_campaign
from paceloop_tools.verification.timing.cases import CLOCK_WRAPS_MS, Case, CaseGenerator
from paceloop_tools.verification.timing.driver import CaseDriver

RATES_HZ = (20, 100)


def draw_settings(mode: str, keys: list[str], rng: random.Random) -> dict[str, object]:
    """Return legal values for `keys`, each uniform in its range, or at an end of it, or off."""
    while True:
        values: dict[str, object] = {}
        for key in keys:
            nominal, _, limits, can_be_zero, choices = SETTINGS[key]
            if not limits:
                values[key] = rng.choice(choices or (False, True))
            elif not (can_be_zero or nominal == 0) or rng.random() < 0.5:
                value = rng.choice(limits) if rng.random() < 0.1 else rng.uniform(*limits)
                values[key] = round(value) if type(nominal) is int else round(value, 2)
        try:
            resolve_settings(mode, values)
        except InputError:
            continue
        return values


def run_sample(
    plan: Plan, probe_count: int, rng: random.Random
) -> tuple[list[Violation], float, float]:
    """Return the violations, the simulated ms and the largest timing error of `plan`."""
    if not probe_count:
        outcome = run_campaign(plan, is_isolated=False)
        return [f.violation for f in outcome.failures], outcome.simulated_ms, outcome.max_error_ms
    driver = CaseDriver(plan.controller, plan.settings, plan.rate_hz, plan.tolerance_ms)
    trace = driver.run_case(draw_case(plan.settings, probe_count, rng))
    return trace.report.violations, trace.end_ms, trace.report.max_error_ms


def draw_case(settings: Settings, probe_count: int, rng: random.Random) -> Case:
    generator = CaseGenerator(settings)
    probes = rng.choices(generator.list_directed_probes(), k=probe_count // 2)
    probes += [generator.create_random_probe(rng) for _ in range(probe_count - len(probes))]
    rng.shuffle(probes)
    clock_start_ms = rng.choice(list(CLOCK_WRAPS_MS.values())) - rng.randrange(10_000)
    is_active = settings.is_rate_responsive and rng.random() < 0.5
    activity = ((rng.uniform(0, 5000), 1e6, rng.random()),) if is_active else ()
    return Case(tuple(probes), clock_start_ms, activity)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("modes", nargs="*", default=MODES)
    parser.add_argument("--controller", help="default: the built-in mode")
    parser.add_argument("--count", type=int, default=200, help="settings for each mode")
    parser.add_argument("--probes", type=int, default=8, help="for each setting and rate")
    parser.add_argument("--tolerance-ms", type=float, default=TOLERANCE_MS)
    parser.add_argument("--seed", type=int, default=0)
    options, total = parser.parse_args(), 0
    print("mode  runs  simulated s  false alarms  largest error, ms")
    for mode in options.modes:
        spec = parse_controller(options.controller or mode)
        accepted = ParameterSpec.from_factory(spec.load_factory())
        keys = [k for k, s in SETTINGS.items() if mode in s.modes and accepted.has_parameter(k)]
        keys = [key for key in keys if not key.endswith("_v")]  # these leads are not in volts
        alarm_count, simulated_ms, max_error_ms = 0, 0.0, 0.0
        for index in range(options.count):
            rng = random.Random(f"{options.seed} {mode} {index}")
            values = draw_settings(mode, keys, rng)
            for rate_hz in RATES_HZ:
                controller, settings = spec.with_params(values), resolve_settings(mode, values)
                plan = Plan(controller, settings, index, 100, rate_hz, False, options.tolerance_ms)
                violations, duration_ms, error_ms = run_sample(plan, options.probes, rng)
                simulated_ms, max_error_ms = simulated_ms + duration_ms, max(max_error_ms, error_ms)
                alarm_count += bool(violations)
                if violations:
                    print(mode, index, rate_hz, violations[0].to_dict(), values, file=sys.stderr)
        total += alarm_count
        counts = f"{2 * options.count:5} {simulated_ms / 1000:12,.0f} {alarm_count:13}"
        print(f"{mode:4} {counts} {max_error_ms:18.3f}", flush=True)
    sys.exit(total > 0)


if __name__ == "__main__":
    main()
