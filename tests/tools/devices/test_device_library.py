"""The C library against the test vectors, and its parsers under the sanitizers."""

import os
import subprocess

import pytest

from paceloop_protocol import codec
from paceloop_protocol.messages import Bye, Refuse

from support.c_build import require_c
from support.cli import ROOT, TIMEOUT_S
from support.compact_vectors import READINGS, WELCOME, iter_vectors

pytestmark = pytest.mark.slow
EXAMPLE = ROOT / "examples/c"
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"
FUZZ_COUNT = int(os.environ.get("PACELOOP_FUZZ_COUNT", "100000"))


def build_harness(directory, name, *arguments):
    require_c()
    sources = [ROOT / f"tests/support/device_library/{name}.c", *EXAMPLE.glob("paceloop/*.c")]
    options = ["-std=c99", "-Wall", "-Werror", f"-I{EXAMPLE}", f"-I{EXAMPLE}/paceloop"]
    options += ["-DPACELOOP_MAX_SAMPLES=40", "-DPACELOOP_MAX_VALUES=4"]
    subprocess.run(["cc", *options, *sources, *arguments, "-o", directory / name], check=True)
    return directory / name


def run_harness(text, *command):
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}  # which needs ptrace
    options = {"capture_output": True, "text": True, "timeout": TIMEOUT_S, "env": environment}
    return subprocess.run(command, input=text, **options)


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory):
    arguments = EXAMPLE / "messagepack.c", "-O1", *SANITIZERS, "-lm"
    return build_harness(tmp_path_factory.mktemp("fuzz"), "fuzz", *arguments)


def test_library_gives_the_published_vectors(tmp_path):
    checker = build_harness(tmp_path, "check_vectors")
    vectors = (EXAMPLE / "test_vectors.txt").read_text()
    result = run_harness(vectors, checker)
    assert (result.stderr, result.stdout) == ("", f"{len(READINGS)}\n")
    damaged = vectors.replace("\n> 00 02 41", "\n> 00 02 43", 1)
    assert damaged != vectors
    assert run_harness(damaged, checker).returncode == 1


@pytest.mark.parametrize("encoding", ["serial", "messagepack"])
def test_mutated_messages_cause_no_undefined_behaviour(fuzzer, encoding):
    seeds = [vector.payload for vector in iter_vectors() if vector.direction == ">"]
    if encoding == "messagepack":
        seeds = [codec.encode(message) for message in (WELCOME, Bye("done"), Refuse("no"))]
        seeds += [codec.encode_reading("run", reading) for reading in READINGS]
    result = run_harness("\n".join(map(bytes.hex, seeds)), fuzzer, encoding, str(FUZZ_COUNT))
    assert (result.stderr, result.returncode) == ("", 0)
    assert int(result.stdout) > FUZZ_COUNT / 100
