"""A table's columns, and those for the metrics of a regression or a multi-label task."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tilenas.core.continuous import Regression
from tilenas.leaderboard.row import Row


@dataclass(frozen=True)
class Column:
    """A heading, a cell for each row, and the value by which that row sorts."""

    heading: str
    cells: list[str]
    values: list[float | str | None]
    numeric: bool = True


def build_metric_columns(rows: Sequence[Row]) -> list[Column]:
    """The ranked metric with its spread and interval, and then the other metrics, some of them empty."""
    ranked = [row.ranked for row in rows if row.ranked]
    name, unit = ranked[0].name, rows[0].unit
    # As many decimals as tell the best R² from 1.
    gaps = [1 - row.r2 for row in rows if row.r2 is not None and row.r2 < 1]
    decimals = min(9, max(4, 1 - math.floor(math.log10(min(gaps, default=1)))))
    format_r2, format_fraction = partial(_format_fixed, decimals=decimals), partial(_format_fixed, decimals=4)
    format_ranked = _format_significant if ranked[0].is_error else format_fraction

    def build_column(heading: str, key: str, format_value: Callable[[float], str]) -> Column:
        values = [getattr(row, key) for row in rows]
        return Column(heading, ["" if value is None else format_value(value) for value in values], values)

    def build_interval_column(heading: str, key: str, format_value: Callable[[float], str]) -> Column:
        lows, highs = (build_column(heading, f"{key}_{end}", format_value) for end in ("low", "high"))
        cells = [low and f"{low} to {high}" for low, high in zip(lows.cells, highs.cells, strict=True)]
        return Column(heading, cells, lows.values)

    cells = [
        format_ranked(each.value)
        + ("" if each.standard_deviation is None else f" ± {format_ranked(each.standard_deviation)}")
        for each in ranked
    ]
    squared_unit = f"{unit}²" if unit.isalpha() else f"({unit})²"
    intervals = [" to ".join(map(format_ranked, each.interval or ())) for each in ranked]
    target = rows[0].records[0].task.target
    has_mixed_units = isinstance(target, Regression) and len(set(target.output_units)) > 1
    errors_in_units = [
        *[build_column("MSE", "mse", _format_significant)] * (name != "MSE"),
        build_column(f"MAE ({unit})" if unit else "MAE", "mae", _format_significant),
        build_interval_column("MAE interval", "mae", _format_significant),
    ]
    return [
        Column(f"{name} ({squared_unit})" if unit else name, cells, [each.value for each in ranked]),
        Column("95% interval", intervals, [each.interval[0] if each.interval else None for each in ranked]),
        *([] if has_mixed_units else errors_in_units),
        build_column("R²", "r2", format_r2),
        build_interval_column("R² interval", "r2", format_r2),
        build_column("peak accuracy", "peak_accuracy", format_fraction),
        build_column("wrong rows", "errors", lambda value: f"{value:,.0f}"),
        build_column("fold mean", "cross_validation", format_ranked),
    ]


def _format_significant(value: float) -> str:
    return f"{value:.3g}"


def _format_fixed(value: float, decimals: int) -> str:
    return f"{value:.{decimals}f}"
