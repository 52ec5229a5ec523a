"""The pytest fixtures. pytest loads this in every project, so its imports are lazy."""

import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from paceloop_tools.api import Summary
    from paceloop_tools.verification.timing.report import VerifyReport


@pytest.fixture
def paceloop_bench(tmp_path_factory: pytest.TempPathFactory) -> "Callable[..., list[Summary]]":
    """Run a case: `paceloop_bench(scenario, controller, **keys)`, with the keys of a suite file.

    The test fails unless the verdict on every run is `passed`.
    The call returns the summary of each run, whose `run` is the directory of its log.
    """

    def run_bench(scenario: Any, controller: Any, **keys: Any) -> "list[Summary]":
        __tracebackhide__ = True
        from paceloop_tools.verification.suite.case import format_title
        from paceloop_tools.verification.suite.runner import run_case

        keys = {"name": "case", "scenario": scenario, "controller": controller} | keys
        directory = tmp_path_factory.mktemp("paceloop")
        results = run_case(_to_toml_value(keys), "paceloop_bench", directory)
        if failed := [result for result in results if result["status"] != "passed"]:
            lines = [f"{case['status']}: {format_title(case)}: {case['reason']}" for case in failed]
            pytest.fail("\n".join([*lines, f"the logs are in {directory}"]))
        return [result["summary"] for result in results]

    return run_bench


@pytest.fixture
def paceloop_verify(tmp_path_factory: pytest.TempPathFactory) -> "Callable[..., VerifyReport]":
    """Verify a pacemaker: `paceloop_verify(controller, mode, **keywords)`, as `paceloop.verify`.

    The test fails unless every rule of the mode was exercised and passed. The call returns the
    report.
    """

    def verify_controller(controller: Any, mode: str, **keywords: Any) -> "VerifyReport":
        __tracebackhide__ = True
        from paceloop_tools import api
        from paceloop_tools.verification.timing.report import describe_failures

        if not isinstance(controller, api.Run):
            keywords.setdefault("out", tmp_path_factory.mktemp("paceloop"))
        with warnings.catch_warnings(action="ignore", category=api.VerdictWarning):
            report = api.verify(controller, mode, **keywords)
        if report["verdict"] != "passed":
            pytest.fail(describe_failures(report))
        return report

    return verify_controller


def _to_toml_value(value: Any) -> Any:
    from paceloop_controller.registry import parse_controller

    if isinstance(value, dict):
        return {key: _to_toml_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_to_toml_value(item) for item in value]
    if callable(value):
        if (spec := parse_controller(value)).params:
            pytest.fail(f"{spec}: pass the keywords of the partial in `params`")
        return spec.get_process_name()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
