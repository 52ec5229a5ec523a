"""Reading per-cell maps from `.npy` files, or from text as a spreadsheet saves it."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np

from paceloop_protocol.array_types import Floats

MAX_MAP_BYTES = 16 * 2**20
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")  # a spreadsheet's #DIV/0! is no comment
_GROUPING = " '\xa0\u202f"  # between thousands, besides a point or a comma
_NUMERIC = re.compile(rf"[+-]?[.,]?\d[\d.,{_GROUPING}]*([eE][+-]?\d+)?")
# The syntax of a number, by decimal mark
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d?\d?([{other}{_GROUPING}]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}

_Line = tuple[int, list[str]]  # its number in the file, and its fields


def read_map(path: Path, rows: int, cols: int) -> Floats:
    """Return the (`rows`, `cols`) map in `path`, or raise ValueError with the reason."""
    try:
        if re.search("[\b\t\n\f\r]", path.name):  # as in "maps\rho.csv"
            raise ValueError("has a backslash that TOML took for an escape; write / for \\")
        if not path.exists() and _NUMERIC.fullmatch(path.name):
            raise ValueError("does not exist; write a number without quotes, and with a point")
        if not path.is_file():
            raise ValueError("is not a file" if path.exists() else "does not exist")
        if path.stat().st_size > MAX_MAP_BYTES:
            raise ValueError(f"is over {MAX_MAP_BYTES >> 20} MiB")
        if path.suffix.lower() == ".npy":
            return _read_array(path, rows, cols)
        # A title may be in any encoding, since it is not used.
        return _parse_text_map(path.read_text(encoding="utf-8-sig", errors="replace"), rows, cols)
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from None


def _read_array(path: Path, rows: int, cols: int) -> Floats:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, SyntaxError) as error:
        raise ValueError(f"is not an array of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise ValueError(f"holds {array.dtype}, not real numbers")
    if array.shape != (rows, cols):
        raise ValueError(f"has the shape {array.shape}, and the sheet is {rows} x {cols}")
    return np.array(array, float)


def _parse_text_map(text: str, rows: int, cols: int) -> Floats:
    if "\0" in text:
        raise ValueError("is not UTF-8 text; save it as CSV UTF-8")
    lines = [
        (number, line)
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip(',;|" \t\xa0') and not _COMMENT.match(line)
    ]
    if len(lines) > 2 * rows + 100:
        raise ValueError(f"has {len(lines)} lines, and the sheet has {rows} rows")
    if not (with_digits := [line for _, line in lines if re.search(r"\d", line)]):
        raise ValueError("holds no numbers")
    separator = _detect_separator(with_digits[-rows:], cols)
    table = [(number, _split_fields(line, separator)) for number, line in lines]
    while table and not _filter_numeric(table[-1][1]):  # notes below
        del table[-1]
    while table and _is_heading(_filter_numeric(table[0][1]), cols, has_extra=len(table) > rows):
        del table[0]
    if len(table) != rows:
        raise ValueError(f"has {len(table)} rows of numbers, and the sheet has {rows}")
    table = _strip_label_columns(table, cols)
    mark = _detect_decimal_mark(table, separator)
    plain = str.maketrans(mark, ".", _GROUPING + ".,".replace(mark, ""))
    return np.array([[float(field.translate(plain)) for field in fields] for _, fields in table])


def _detect_separator(lines: list[str], cols: int) -> str:
    """Return the field separator. `cols` distinguishes a decimal comma from a separator."""
    sample = lines[len(lines) // 2]
    for separator in ";\t|":
        if separator in sample.strip():
            return separator
    spaced = _split_fields(sample, " ")
    by_spaces = len(_filter_numeric(spaced)) == len(spaced) == cols
    return " " if "," not in sample or (by_spaces and ", " not in sample) else ","


def _split_fields(line: str, separator: str) -> list[str]:
    line = line.expandtabs().strip() if separator == " " else line
    try:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"is not a table: {error}") from None
    return [field.strip() for field in fields]


def _filter_numeric(fields: Iterable[str]) -> list[str]:
    return list(filter(_NUMERIC.fullmatch, fields))


def _is_heading(numbers: list[str], cols: int, has_extra: bool) -> bool:
    """Return whether a line is a title or a column header. `has_extra`: lines exceed rows."""
    return not numbers or (has_extra and (len(numbers) < cols or _is_index_sequence(numbers)))


def _is_index_sequence(fields: Sequence[str]) -> bool:
    return any(list(fields) == [str(first + n) for n in range(len(fields))] for first in (0, 1))


def _strip_label_columns(table: list[_Line], cols: int) -> list[_Line]:
    """Drop the columns that are empty, or hold labels, notes or the rows' numbers."""
    columns = list(zip_longest(*(fields for _, fields in table), fillvalue=""))
    kept = [index for index, column in enumerate(columns) if any(map(_NUMERIC.fullmatch, column))]
    if len(kept) == cols + 1 and _is_index_sequence(columns[kept[0]]):
        del kept[0]
    for row, (line, _) in enumerate(table):
        for index in kept:
            if not _NUMERIC.fullmatch(field := columns[index][row]):
                description = repr(field[:40]) if field else "nothing"
                raise ValueError(
                    f"has {description} at line {line}, column {index + 1}, not a number"
                )
    if len(kept) != cols:
        raise ValueError(f"has {len(kept)} columns of numbers, and the sheet has {cols}")
    return [(line, [fields[index] for index in kept]) for line, fields in table]


def _detect_decimal_mark(table: list[_Line], separator: str) -> str:
    """Return the one mark that fits every number. 1,250 fits both, and may be ambiguous."""
    cells = [(line, field) for line, fields in table for field in fields]
    mismatches = {
        mark: next((f"{f[:40]!r} at line {n}" for n, f in cells if not form.fullmatch(f)), None)
        for mark, form in _NUMBER_PATTERNS.items()
    }
    if all(mismatches.values()):
        description = " and ".join(sorted({str(mismatch) for mismatch in mismatches.values()}))
        raise ValueError(f"has {description}, which no one decimal mark fits")
    if any(mismatches.values()):
        return "," if mismatches["."] else "."
    if not (marked := [(line, field) for line, field in cells if "." in field or "," in field]):
        return "."
    line, field = marked[0]
    mark = "." if "." in field else ","
    if len(marked) == len(cells) or (mark == ",") == (separator == ";"):
        return mark
    raise ValueError(
        f"has {field!r} at line {line}, where {mark!r} may mark decimals or thousands; "
        "save it with four decimals, or without thousands separators"
    )
