"""Errors keep their parameters between processes."""

import pickle

import numpy as np
import pytest

from paceloop_protocol.errors import InputError, Parameter, exit_on_error, read_error_file
from paceloop_protocol.runtime.environment import ERROR_FILE_VARIABLE

ERROR = InputError(Parameter("seconds", np.float64(0)), " µ\udcff ", Parameter("force"))
RENDERED = "<seconds 0> µ\udcff <force None>"


def format_parameter(parameter):
    return f"<{parameter.name} {parameter.value}>"


def test_parts_survive_pickling():
    error = pickle.loads(pickle.dumps(ERROR))
    assert type(error) is InputError
    assert str(error) == "seconds = 0 µ\udcff force"
    assert error.format_message(format_parameter) == RENDERED


def test_parts_survive_the_error_file(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(ERROR_FILE_VARIABLE, str(path := tmp_path / "error"))
    assert read_error_file(path) == ()
    with pytest.raises(SystemExit, match="2"), exit_on_error():
        raise ERROR
    assert InputError(*read_error_file(path)).format_message(format_parameter) == RENDERED
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "status", "expected"),
    [(InputError(Parameter("cpu", 9)), 2, "<cpu 9>"), (OSError(5, "failed", "a"), 1, "a: failed")],
)
def test_unwritable_error_file_falls_back_to_stderr(
    tmp_path, monkeypatch, capsys, error, status, expected
):
    monkeypatch.setenv(ERROR_FILE_VARIABLE, str(tmp_path))
    with pytest.raises(SystemExit, match=str(status)), exit_on_error(format_parameter):
        raise error
    assert capsys.readouterr().err == f"error: {expected}\n"
