"""Rows of labels and scores, as Parquet or CSV."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

FORMATS = (".parquet", ".csv")
_FORMULA_STARTS = tuple("=+-@\t\r")

Row = dict[str, Any]


def write_table(rows: Sequence[Row], path: Path) -> None:
    """Write `rows` in the format of the suffix of `path`. A missing value is null or empty."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: _coerce_column([row.get(name) for row in rows]) for name in names}
    if path.suffix.lower() == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.table(columns), path)
        return
    with path.open("w", newline="", encoding="utf-8") as file:
        lines = [list(columns), *zip(*columns.values(), strict=True)]
        csv.writer(file).writerows(map(_escape_csv_formula, line) for line in lines)


def _coerce_column(values: list[Any]) -> list[Any]:
    """Return `values` with one type: lists and mixed types become JSON text."""
    types = {type(value) for value in values if value is not None}
    if types <= {int, float} or types == {bool}:
        return values
    return [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]


def _escape_csv_formula(value: Any) -> Any:
    """Prefix text that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
