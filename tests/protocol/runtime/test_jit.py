import importlib
import sys

import numba
import pytest

from paceloop_protocol.runtime.jit import hash_sources

PACKAGE = "paceloop_sample"
SOURCES = {
    "__init__": "",
    "constants": "GAIN = 2\n",
    "equations": f"from {PACKAGE}.constants import GAIN\nSCALE = 10 * GAIN\n",
    "kernel": (
        f"from {PACKAGE} import (\n    equations,\n)\n"
        "from paceloop_protocol.runtime.jit import compile_kernel\n"
        "@compile_kernel()\ndef scale(value):\n    return equations.SCALE * value\n"
    ),
}


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    directory = tmp_path / PACKAGE
    directory.mkdir()
    for stem, source in SOURCES.items():
        (directory / f"{stem}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return directory


def run_kernel():
    """Import the kernel as a new process would. Return its result and whether the cache hit."""
    hash_sources.cache_clear()
    try:
        kernel = importlib.import_module(f"{PACKAGE}.kernel").scale
        return kernel(1), bool(kernel.stats.cache_hits)
    finally:
        for name in [name for name in sys.modules if name.startswith(PACKAGE)]:
            del sys.modules[name]


def test_change_to_transitive_import_invalidates_cache(package_directory):
    assert [run_kernel(), run_kernel()] == [(20, False), (20, True)]
    (data_path,) = package_directory.rglob("*.nbc")
    old_data = data_path.read_bytes()
    (package_directory / "constants.py").write_text("GAIN = 3\n")
    assert [run_kernel(), run_kernel()] == [(30, False), (30, True)]
    data_path.write_bytes(old_data)  # as after a kill between writing the index and the data
    assert run_kernel() == (30, False)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_corrupt_cache_is_rebuilt(package_directory, suffix):
    run_kernel()
    (path,) = package_directory.rglob(f"*.{suffix}")
    flipped = bytearray(path.read_bytes())
    flipped[len(flipped) // 2] ^= 0xFF
    for content in (b"", flipped):
        path.write_bytes(content)
        assert [run_kernel(), run_kernel()] == [(20, False), (20, True)]
