"""The reference pages leave out no key."""

import inspect
import re

from paceloop_controller.pacemakers.antitachycardia import Atp
from paceloop_controller.pacemakers.settings import MODES, SETTINGS
from paceloop_plant.scenario.loader import list_builtin_scenarios
from paceloop_plant.scenario.schema import Scenario

from support.cli import ROOT


def find_code_words(*pages):
    text = "".join((ROOT / "docs" / page).read_text("utf-8") for page in pages)
    spans = re.findall(r"`([^`\n]+)`", text)
    return set(re.findall(r"[\w-]+", " ".join(spans)))


def test_scenario_keys_and_builtins_are_documented():
    schema = Scenario.model_json_schema()
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table["properties"]}
    assert len(keys) > 90
    assert (keys | list_builtin_scenarios().keys()) - find_code_words(
        "scenarios.md", "cells.md", "testing.md"
    ) == set()


def test_pacemaker_parameters_are_documented():
    names = {*MODES, *SETTINGS, *inspect.signature(Atp).parameters} - {"leads"}
    assert names - find_code_words("pacemakers.md") == set()


def test_scores_are_documented(run):
    runs = run("vt", "atp", 12), run("healthy", seconds=1)
    assert {key for result in runs for key in result.scores} - find_code_words("scores.md") == set()
