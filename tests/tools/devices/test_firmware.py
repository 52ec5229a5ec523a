"""`examples/firmware` under QEMU."""

import re
import shutil
import subprocess

import psutil
import pytest

from paceloop_controller.registry import parse_controller
from paceloop_plant.log.reader import RunLog
from paceloop_plant.scenario.loader import load_scenario
from paceloop_protocol.errors import InputError, RunError
from paceloop_tools.analysis.latency.profile import compute_profile
from paceloop_tools.execution.job import RunJob, run_for_log
from paceloop_tools.execution.request import RunRequest
from paceloop_tools.verification.conformance.checker import check_conformance
from paceloop_tools.verification.replay.controller import replay_controller

from support.c_build import read_statuses
from support.cli import ROOT, TIMEOUT_S, run_cli, run_cli_json, run_lockstep, start_cli, wait_until

ARM_ELF_HEADER = b"\x7fELF\x01\x01".ljust(16, b"\0") + b"\x02\x00\x28\x00"
INSTRUCTIONS_PER_US = 62.5
NO_WATCHDOG = {"loop.watchdog_s": TIMEOUT_S}


def build_firmware(directory, *arguments):
    for program, package in (("arm-none-eabi-gcc", "gcc-arm-none-eabi"), ("qemu-system-arm",) * 2):
        if not shutil.which(program):
            pytest.skip(f"the firmware needs {package}")
    command = ["make", "-C", ROOT / "examples/firmware", f"BUILD={directory}", *arguments]
    subprocess.run(command, check=True, capture_output=True)
    return next(directory.glob("*.elf"))


def build_faulty_firmware(directory, failure):
    source = ROOT / "tests/support/device_library/faulty.c"
    options = f"CPPFLAGS=-DFAILURE={failure} -DPACELOOP_MAX_SENSORS=3"
    return build_firmware(directory, f"POLICY={source}", options)


def run_firmware(image, out, scenario="av-block", seconds=0.4, **settings):
    request = RunRequest(load_scenario(scenario, NO_WATCHDOG | settings), seconds, 0, out)
    return RunLog(run_for_log(RunJob(request, parse_controller(f"qemu:{image}"))))


@pytest.fixture(scope="module")
def pacemaker(tmp_path_factory):
    return build_firmware(tmp_path_factory.mktemp("firmware"), "CPPFLAGS=-Werror")


def test_missing_emulator_or_image_is_named(tmp_path, monkeypatch):
    spec = parse_controller(f"qemu:{tmp_path}/a.elf")
    with pytest.raises(InputError, match=r"a\.elf is not a file"):
        spec.build_command()
    (tmp_path / "a.elf").write_bytes(b"\x7fELF\x02\x01".ljust(20, b"\0"))
    with pytest.raises(InputError, match="not an ELF executable for 32-bit Arm"):
        spec.build_command()
    (tmp_path / "a.elf").write_bytes(ARM_ELF_HEADER)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="install the package qemu-system-arm"):
        spec.build_command()


@pytest.mark.slow
def test_pacemaker_fits_8_kb_of_flash_and_2_kb_of_ram(pacemaker):
    table = subprocess.check_output(["arm-none-eabi-size", pacemaker], text=True)
    text, data, bss = map(int, table.splitlines()[1].split()[:3])
    assert text + data <= 8000
    assert data + bss <= 2000
    assert "malloc" not in subprocess.check_output(["arm-none-eabi-nm", pacemaker], text=True)


@pytest.mark.slow
def test_pacemaker_passes_check(pacemaker):
    report = check_conformance(
        parse_controller(f"qemu:{pacemaker}"), load_scenario("av-block"), TIMEOUT_S
    )
    assert report["passed"], report


@pytest.mark.slow
def test_counted_runs_repeat_and_fit_5_ms_at_115200_baud(pacemaker, tmp_path):
    settings = {"link.baud": 115_200, "loop.count_compute": True}
    logs = [run_firmware(pacemaker, tmp_path / name, seconds=2.5, **settings) for name in "ab"]
    first, second = (
        [
            log.read_columns("ticks", ["round_trip_ms"])["round_trip_ms"].tolist(),
            *(list(log.iter_rows(stream)) for stream in ("pulses", "device", "markers")),
        ]
        for log in logs
    )
    assert first == second
    assert all(first)
    profile = compute_profile(logs[0])
    assert (profile["missed"], profile["budget_ms"]) == (0, 5)
    assert profile["wire_bytes"]["max"] <= 48
    phases = "device_decoding_us", "controller_compute_us", "device_encoding_us"
    assert 0 < sum(profile[name]["max"] for name in phases) * INSTRUCTIONS_PER_US < 2000
    worst = profile["worst_tick"]
    assert worst["latency_us"] == pytest.approx(sum(worst["phases_us"].values()))


@pytest.mark.slow
def test_pacemaker_matches_python_exactly(pacemaker, tmp_path):
    settings = {"loop.clock_start_ms": 2**32 / 1000 - 1500, "link.baud": 115_200, **NO_WATCHDOG}
    settings["fault"] = [{"kind": "oversensing", "per_s": 1}]
    log = run_lockstep(tmp_path / "run", "bradycardia", "ddd", 6, settings=settings)
    assert {row["injector"] for row in log.iter_rows("pulses")} == {0, 1}
    result = replay_controller(log, parse_controller(f"qemu:{pacemaker}"))
    assert (result["ticks"], result["first_difference"]) == (600, None)


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("INVALID_INSTRUCTION", r"firmware fault at pc 0x0000[0-9a-f]{4}, CFSR 0x00010000"),
        ("STACK_OVERFLOW", "firmware fault: stack overflow"),
        ("LOCKUP", "the emulator was killed by signal 6: .*Lockup"),
        ("TOO_MANY_PULSES", "exceeds PACELOOP_MAX_PULSES"),
    ],
)
@pytest.mark.slow
def test_fatal_failure_is_named_in_a_readable_log(failure, cause, tmp_path):
    image = build_faulty_firmware(tmp_path, failure)
    with pytest.raises(RunError, match=cause):
        run_firmware(image, tmp_path / "run", "vdp")
    log = RunLog(tmp_path / "run")
    assert re.search(cause, log.end["problem"])
    assert read_statuses(log) == ["applied"] * 20


@pytest.mark.slow
def test_reset_is_one_miss_with_zero_current(tmp_path):
    log = run_firmware(build_faulty_firmware(tmp_path, "RESET"), tmp_path / "run", "vdp")
    assert read_statuses(log) == ["applied"] * 20 + ["device_reset"] + ["applied"] * 19
    currents = log.read_columns("ticks", ["currents"])["currents"][19:22, 0]
    assert currents.tolist() == pytest.approx([0.5, 0.25, 0.5], abs=0.1)  # off as the budget ends


@pytest.mark.slow
def test_killed_emulator_gives_zero_current_in_real_time(tmp_path):
    image, out = build_faulty_firmware(tmp_path, "NONE"), tmp_path / "run"
    options = "--seconds", 600, "--set", f"loop.watchdog_s={TIMEOUT_S}", "--out", out
    with start_cli("run", "vdp", "--controller", f"qemu:{image}", *options) as run:
        wait_until(lambda: (out / "live.json").exists() or run.poll() is not None)
        children = psutil.Process(run.pid).children(recursive=True)
        next(child for child in children if child.name() == "qemu-system-arm").kill()
        wait_until(lambda: read_statuses(RunLog(out)).count("no_controller") > 1)
        run.terminate()
        run.communicate(timeout=TIMEOUT_S)
    log = RunLog(out)
    assert any("killed by signal 9" in event["detail"] for event in log.iter_rows("events"))
    assert not log.read_columns("ticks", ["currents"])["currents"][-1].any()


@pytest.mark.slow
def test_firmware_takes_over_in_a_swap(pacemaker, tmp_path):
    options = "--lockstep", "--seconds", 6000, "--set", f"loop.watchdog_s={TIMEOUT_S}"
    out = tmp_path / "run"
    with start_cli("run", "av-block", "--controller", "vvi", *options, "--out", out) as run:
        try:
            wait_until((out / "live.json").exists)
            result = run_cli_json("swap", out, f"qemu:{pacemaker}", "--timeout", TIMEOUT_S)
        finally:
            run.terminate()
            run.communicate(timeout=TIMEOUT_S)
    events = RunLog(out).iter_rows("events")
    promotions = [(e["tick"], e["controller"]) for e in events if e["kind"] == "promoted"]
    assert promotions == [(result["tick"], "ddd in C")]


@pytest.mark.slow
def test_suite_runs_firmware_by_a_relative_path(pacemaker):
    (suite := pacemaker.parent / "suite.toml").write_text(
        '[[case]]\nname = "paces"\nscenario = "av-block"\ncontroller = "qemu:pacemaker.elf"\n'
        "seconds = 2\nat_least = { paces = 1 }\n"
    )
    run_cli("test", suite)
