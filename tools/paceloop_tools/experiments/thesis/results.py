"""The dictionary that `reproduce` returns."""

from typing import Any, TypeAlias, TypedDict

# The settings and scores of one trial
Row: TypeAlias = dict[str, Any]


class Measurements(TypedDict):
    """The rows of the thesis's Table 4.1, of the comparison of rates, and of reservoir sizes."""

    table: list[Row]
    rates: list[Row]
    sizes: list[Row]


class ReproductionResult(Measurements):
    """The result of `reproduce`. `out` holds results.md, results.json and sizes.png."""

    out: str
    quick: bool
