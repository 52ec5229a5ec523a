import pickle
import sys
from functools import partial

import pytest

from paceloop_controller import registry
from paceloop_controller.baselines.simple import NoPacing
from paceloop_controller.registry import Source, parse_controller
from paceloop_controller.spec import ControllerSpec
from paceloop_protocol.errors import InputError
from paceloop_protocol.runtime.user_code import import_name

CLASS_SOURCE = """
class Gain:
    def __init__(self, leads, gain=1.0):
        self.gain = gain

    def step(self, reading): ...
"""


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "gain.py").write_text(CLASS_SOURCE)
    (tmp_path / "model.npz").touch()
    return tmp_path


@pytest.mark.parametrize(
    ("name", "needs_process", "needs_process_if_isolated", "files"),
    [
        ("VVI", False, False, []),
        ("model.npz", False, False, ["model.npz"]),
        ("gain.py:Gain", False, True, ["gain.py"]),
        ("gain:Gain", False, True, ["gain.py"]),
        ("exec:./missing --model=model.npz gain.py", True, True, ["gain.py", "model.npz"]),
    ],
)
def test_source_declares_process_and_files(
    working_directory, name, needs_process, needs_process_if_isolated, files
):
    spec = pickle.loads(pickle.dumps(parse_controller(name)))
    assert str(spec) == name
    assert spec.needs_process(isolated=False) is needs_process
    assert spec.needs_process(isolated=True) is needs_process_if_isolated
    assert set(spec.find_files()) == {working_directory / file for file in files}


def test_absolute_path_loads_from_another_directory(working_directory, monkeypatch):
    spec = parse_controller("gain.py:Gain", {"gain": 2.0}).with_absolute_path()
    monkeypatch.chdir(working_directory.parent)
    assert spec.load()(None).gain == 2.0


def test_dependencies_follow_wrapper_script(working_directory):
    (working_directory / "wrapper.sh").write_text("python gain.py")
    files = parse_controller("exec:./wrapper.sh").find_dependencies()
    assert {file.name for file in files} == {"wrapper.sh", "gain.py"}


def test_only_blind_receives_scenario_name():
    assert parse_controller("Blind").with_scenario("vt").params == {"scenario": "vt"}
    assert parse_controller("blind", {"scenario": "a"}).with_scenario("b").params["scenario"] == "a"
    assert parse_controller("vvi").with_scenario("vt").params == {}


def test_class_object_is_pickled_by_import_name(working_directory):
    assert parse_controller(NoPacing).get_process_name() == f"{NoPacing.__module__}:NoPacing"
    spec = parse_controller(partial(import_name("gain.py", "Gain"), gain=3.0))
    copy = pickle.loads(pickle.dumps(spec))
    assert copy.name == f"{working_directory / 'gain.py'}:Gain"
    assert copy.load()(None).gain == 3.0


def test_callable_receives_callers_own_objects():
    readings = []
    factory = parse_controller(lambda leads, sink: sink, {"sink": readings}).load()
    assert factory(None) is readings


def test_local_class_runs_only_in_process():
    class Local(NoPacing): ...

    spec = parse_controller(Local)
    assert spec.load().func is Local
    with pytest.raises(InputError, match="Local can only run in this process"):
        pickle.dumps(spec)


@pytest.mark.parametrize(
    ("controller", "params", "message"),
    [
        ("vvl", {}, "vvl is not a model file"),
        ("gain.py", {}, "gain.py:Class"),
        ("exec:true", {"gain": 1}, "in its own command"),
        (object(), {}, "not an instance"),
    ],
)
def test_invalid_controller_is_refused(working_directory, controller, params, message):
    with pytest.raises(InputError, match=message):
        parse_controller(controller, params)


class EmulatorSpec(ControllerSpec):
    is_program = True

    def build_command(self):
        return ["emulator", self.name.removeprefix("emulator:")]


def test_new_source_needs_one_class_and_one_registry_line(monkeypatch):
    source = Source("emulator:FILE", lambda name: "emulator:" in name, f"{__name__}:EmulatorSpec")
    monkeypatch.setattr(registry, "SOURCES", (source, *registry.SOURCES))
    spec = parse_controller("emulator:a.elf")
    assert spec.needs_process(isolated=False)
    assert spec.build_command() == ["emulator", "a.elf"]
