"""Results on stdout, as a table or as JSON."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from paceloop_tools.infrastructure.formatting import format_value, iter_result_lines


def print_result(result: Mapping[str, Any], as_json: bool = False) -> None:
    """Print `result` as one JSON object, or as aligned keys and values."""
    if as_json:
        print(json.dumps(result, allow_nan=False))
        return
    lines = list(iter_result_lines(result))
    width = max(len(key) for key, _ in lines)
    for key, text in lines:
        print(f"{key:<{width}}  {text}")


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str = "") -> None:
    """Print `rows` under the header `columns`, wrapped to the terminal's width."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*map(format_value, row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200  # a pipe has no width
    console.print(table)
