"""Results as JUnit XML, which CI services show."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from paceloop_tools.analysis.metrics.verdict import Verdict

# Not `skipped` for an inconclusive case, since CI services show that as a success.
_TAGS = {Verdict.FAILED: "failure", Verdict.INCONCLUSIVE: "error"}


class JunitCase(NamedTuple):
    """One test case. `reason` is shown unless it passed, and `output` always."""

    title: str
    status: Verdict
    reason: str
    wall_s: float
    output: str


def write_junit(suite: str, results: Sequence[JunitCase], path: Path) -> None:
    """Write `results` to `path` as one JUnit test suite named `suite`."""
    counts = Counter(result.status for result in results)
    totals = {
        "name": _escape_control_characters(suite),
        "tests": str(len(results)),
        "failures": str(counts[Verdict.FAILED]),
        "errors": str(counts[Verdict.INCONCLUSIVE]),
        "time": f"{sum(result.wall_s for result in results):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    group = ElementTree.SubElement(root, "testsuite", totals, skipped="0")
    title_counts = Counter[str]()  # CI services merge test cases that have the same name
    for result in results:
        title_counts[title := _escape_control_characters(result.title)] += 1
        suffix = f" #{title_counts[title]}" if title_counts[title] > 1 else ""
        names = {"classname": totals["name"], "name": title + suffix}
        case = ElementTree.SubElement(group, "testcase", names, time=f"{result.wall_s:.3f}")
        if tag := _TAGS.get(result.status):
            reason = _escape_control_characters(result.reason)
            ElementTree.SubElement(case, tag, message=reason).text = reason
        ElementTree.SubElement(case, "system-out").text = result.output
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _escape_control_characters(text: str) -> str:
    """Return `text` with escapes for the control characters, which XML cannot represent."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
