"""The trials' scores as Markdown tables and as a plot of error against reservoir size."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from paceloop_tools.experiments.thesis.plan import MODIFIERS, PUBLISHED, ThesisPlan, ThesisTrial
from paceloop_tools.experiments.thesis.results import Measurements, Row


def collect_results(plan: ThesisPlan, scores: Mapping[ThesisTrial, Row]) -> Measurements:
    """Return the rows of `plan`, from the `scores` of each trial and the published figures."""

    def build_row(trial: ThesisTrial) -> Row:
        return trial._asdict() | {"plant": trial.plant} | dict(scores[trial])

    table = [
        build_row(trial)
        | {
            "published_validation_nrmse": PUBLISHED[design][column],
            "published_closed_loop_nrmse": None if column else PUBLISHED[design][-1],
        }
        for design, trials in plan.list_table_trials().items()
        for column, trial in enumerate(trials)
    ]
    return {
        "table": table,
        "rates": list(map(build_row, plan.list_rate_trials())),
        "sizes": list(map(build_row, plan.list_size_trials())),
    }


def format_markdown(results: Measurements) -> str:
    """Return `results` as three Markdown sections, each with one table."""
    sections = {
        "Table 4.1: NRMSE, with the published figure in brackets": _build_thesis_table(
            results["table"]
        ),
        "Rates: NRMSE": _select_columns(
            results["rates"],
            design="Design",
            rate_hz="Rate, Hz",
            delay_ticks="Delay, ticks",
            validation_nrmse="Validation",
            closed_loop_nrmse="Closed loop",
            uncontrolled_nrmse="Uncontrolled",
        ),
        "Sizes: NRMSE": _select_columns(
            results["sizes"], design="Design", total_units="Units", validation_nrmse="Validation"
        ),
    }
    return "\n".join(
        f"## {title}\n\n{_format_table(list(rows))}" for title, rows in sections.items()
    )


def draw_sizes(results: Measurements, path: Path) -> None:
    """Write a plot of validation error against reservoir size in `results` to `path`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for design in dict.fromkeys(row["design"] for row in results["sizes"]):
        rows = [row for row in results["sizes"] if row["design"] == design]
        units, errors = ([row[key] for row in rows] for key in ("total_units", "validation_nrmse"))
        (line,) = axes.plot(units, errors, "o-", label=design)
        best = PUBLISHED[design][0]
        axes.axhline(best or 0, color=line.get_color(), linestyle=":", label=f"{design}, published")
    axes.set(xlabel="Reservoir units in all", ylabel="Validation NRMSE", ylim=(0, None))
    axes.legend(frameon=False, ncols=2, loc="lower left")
    figure.savefig(path, dpi=120)


def _build_thesis_table(table: list[Row]) -> Iterator[list[str]]:
    def format_with_published(row: Row, key: str) -> str:
        published = row[f"published_{key}"]
        return f"{_format_cell(row[key])} ({'X' if published is None else _format_cell(published)})"

    yield ["Design", "Plant", "Validation", "Squared", "Difference", "Closed loop", "Uncontrolled"]
    for first in range(0, len(table), len(MODIFIERS)):
        rows = table[first : first + len(MODIFIERS)]
        yield [
            rows[0]["design"],
            rows[0]["plant"],
            *(format_with_published(row, "validation_nrmse") for row in rows),
            format_with_published(rows[0], "closed_loop_nrmse"),
            _format_cell(rows[0]["uncontrolled_nrmse"]),
        ]


def _select_columns(rows: list[Row], **titles: str) -> Iterator[list[str]]:
    yield list(titles.values())
    for row in rows:
        yield [_format_cell(row[key]) for key in titles]


def _format_cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def _format_table(rows: list[list[str]]) -> str:
    """Return a Markdown table with aligned columns. The first of `rows` is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in rows)
