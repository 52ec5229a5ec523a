"""How many seeded bugs `verify` finds, whether it names their rule, and how far it shrinks them.

python tools/benchmarks/mutants.py                       # every file of tools/benchmarks/mutants/
python tools/benchmarks/mutants.py FILE.toml --only NAME

A file holds `[[mutant]]` tables:

  name = "short-vrp"
  implementation = "python"   # examples/ddd.py, or "c": examples/c/ddd.c (needs make, libzmq)
  rule = "vrp"                # that the bug breaks; a list if its statement breaks several
  replace = [["vrp_ms: float = 320", "vrp_ms: float = 300"]]   # each old text occurs once
  settings = { hysteresis_bpm = 50 }   # optional, Python only: both programmed and declared

A table without `rule` is a right implementation, which must pass. `verify` gets only the mode and
the settings. The rule named is that of its first violation.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import tomllib
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import paceloop

ROOT = Path(__file__).parents[2]
SOURCES = {"python": ROOT / "examples/ddd.py", "c": ROOT / "examples/c/ddd.c"}


class Result(NamedTuple):
    is_detected: bool
    is_named: bool
    is_repeated: bool  # by `run` on the saved scenario
    finding_count: int
    event_count: int | None  # None: the failure needs a clock wrap, or was not found


def build_mutant(mutant: dict[str, Any], directory: Path) -> str:
    """Write the patched source in `directory`, and return its name as a controller."""
    source = SOURCES[mutant["implementation"]]
    text = source.read_text("utf-8")
    for old, new in mutant.get("replace", ()):
        if text.count(old) != 1:
            sys.exit(f"{mutant['name']}: {old!r} occurs {text.count(old)} times in {source}")
        text = text.replace(old, new)
    (path := directory / source.name).write_text(text, "utf-8")
    if mutant["implementation"] == "python":
        return f"{path}:Ddd"
    variables = [f"POLICY={path}", f"BUILD={directory}", "CFLAGS=-O1 -w"]
    subprocess.run(["make", "-s", "-C", source.parent, "zmq", *variables], check=True)
    return f"exec:{shlex.quote(str(directory / 'controller-zmq'))}"


def measure_mutant(mutant: dict[str, Any], directory: Path) -> Result | None:
    """Verify `mutant` and print its row. Return None for a right implementation."""
    controller, settings = build_mutant(mutant, directory), mutant.get("settings")
    report = paceloop.verify(
        controller, "ddd", settings=settings, params=settings, out=directory / "out"
    )
    violations, rules = report["violations"], mutant.get("rule", [])
    rules = [rules] if isinstance(rules, str) else rules
    named = [violation["rule"] for violation in violations]
    row = f"{mutant['name']:32} {mutant['implementation']:6} {'/'.join(rules) or '-':22}"
    row += f" {', '.join(named) or report['verdict']:22}"
    if not rules and report["verdict"] != "passed":
        sys.exit(f"{row} false alarm: {violations}")
    if not violations:
        print(row, flush=True)
        return Result(False, False, False, 0, None) if rules else None
    first = violations[0]
    keywords = {"seed": first["seed"], "params": settings, "out": directory / "run"}
    summary = paceloop.run(first["scenario"], controller, first["seconds"], **keywords).summary
    repeated = {(v["rule"], v["time_ms"]) for v in summary["violations"]}
    is_repeated, is_wrap = (
        (first["rule"], first["time_ms"]) in repeated,
        first["clock_start_ms"] > 0,
    )
    notes = " at a wrap" * is_wrap + ", NOT REPEATED" * (not is_repeated)
    print(f"{row} {first['heart_events']}{notes}", flush=True)
    event_count = None if is_wrap else first["heart_events"]
    return Result(True, named[0] in rules, is_repeated, len(named), event_count)


def print_totals(label: str, results: list[Result]) -> None:
    detected, named, repeated = (sum(result[index] for result in results) for index in range(3))
    single_count = sum(result.finding_count == 1 for result in results)
    sizes = sorted(result.event_count for result in results if result.event_count is not None)
    print(
        f"{label}: {len(results)} mutants, {detected} found, {named} with the right rule,", end=" "
    )
    print(f"{single_count} with one finding, {repeated} repeated by run")
    print(f"heart events, wraps aside: {sizes}\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    default_files = sorted(Path(__file__).with_suffix("").glob("*.toml"))
    parser.add_argument("files", nargs="*", type=Path, default=default_files)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    options = parser.parse_args()
    warnings.simplefilter("ignore", paceloop.VerdictWarning)
    for path in options.files:
        print(f"{'mutant':32} {'source':6} {'rule broken':22} {'rules named':22} heart events")
        results = []
        for mutant in tomllib.loads(path.read_text("utf-8"))["mutant"]:
            if not options.only or mutant["name"] in options.only:
                with tempfile.TemporaryDirectory() as directory:
                    results.append(measure_mutant(mutant, Path(directory)))
        print_totals(path.name, [result for result in results if result])


if __name__ == "__main__":
    main()
