"""The ranked metric against parameters, with the Pareto front."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, NullLocator

from tilenas.leaderboard.row import Row, group_by_task
from tilenas.leaderboard.table import STILL_IMPROVING, format_model_cell, format_task_title
from tilenas.report.labels import draw_labels
from tilenas.report.style import COLOURS, SMALL_FONT, add_axes, configure_metric_axis, format_label

_MARKERS = {"searched": "o", "control": "^", "baseline": "s", "cited": "D"}
_KIND_LABELS = {
    "searched": "searched",
    "control": "random search",
    "baseline": "baseline",
    "cited": "paper (cited)",
}
_FRONT_COLOUR = "#9fc3e6"
_MAX_LABELS = 18


def find_pareto_front(rows: Iterable[Row]) -> list[Row]:
    """Return the non-dominated measured rows of one task, by ascending parameter count."""
    front: list[Row] = []
    for row in sorted(
        (row for row in rows if not row.citation),
        key=lambda row: (_get_parameter_count(row), row.error),
    ):
        if not front or row.error < front[-1].error:
            front.append(row)
    return front


def front_figure(rows: Iterable[Row], panel_width: float = 5.6) -> Figure:
    """The ranked metric on the test split against parameters, with the tasks side by side.

    Args:
        rows: From `tilenas.leaderboard.leaderboard`.
        panel_width: Inches for each task.
    """
    tasks = [[row for row in task if row.ranked] for task in group_by_task(rows)]
    figure = Figure(figsize=(panel_width * len(tasks), 4.3))
    for index, task in enumerate(tasks):
        _draw_panel(add_axes(figure, index * panel_width + 0.8, 0.95, panel_width - 1.0, 3.0), task)
    drawn_rows = [row for task in tasks for row in task]
    handles = [
        Line2D([], [], linestyle="", marker=_MARKERS[kind], color=COLOURS[kind], label=name, markersize=5)
        for kind, name in _KIND_LABELS.items()
        if any(row.kind == kind for row in drawn_rows)
    ]
    handles.append(Line2D([], [], label="Pareto front", color=_FRONT_COLOUR, linewidth=2))
    note = "Bars: 95% interval for the draw of the test designs."
    if any(row.still_improving for row in drawn_rows):
        note += f" {STILL_IMPROVING} Still improving."
    figure.legend(
        handles=handles,
        loc="lower center",
        bbox_to_anchor=(0.5, 0.04),
        ncols=len(handles),
        frameon=False,
        fontsize=SMALL_FONT,
        handletextpad=0.4,
        columnspacing=1,
    )
    figure.text(0.5, 0.02, note, ha="center", fontsize=SMALL_FONT, color=COLOURS["baseline"])
    return figure


def _get_parameter_count(row: Row) -> float:
    return row.parameters or 0


def _draw_panel(axes: Axes, rows: Sequence[Row]) -> None:
    # The majority class and a cited network of unknown size have no position on a log axis.
    points = [row for row in rows if row.parameters]
    unsized_rows = [row for row in rows if not row.parameters]
    sizes = [_get_parameter_count(row) for row in points] or [1]
    left, right = min(sizes) / 4, max(sizes) * 6
    axes.set(xscale="log", xlim=(left, right))
    axes.xaxis.set_major_formatter(EngFormatter(sep=" "))
    axes.xaxis.set_minor_locator(NullLocator())
    metric = rows[0].ranked
    assert metric is not None
    bars = {id(row): list(map(metric.to_error, row.ranked.interval or ())) for row in points if row.ranked}
    errors = [row.error for row in rows] + [end for bar in bars.values() for end in bar]
    is_log_scale = configure_metric_axis(axes, errors, metric.is_error)
    axes.set_ylabel(metric.name + ", errors on a log scale" * is_log_scale, fontsize=9)
    axes.set_xlabel("parameters", fontsize=9)
    name, _, provenance = format_task_title(rows[0]).rpartition(": ")
    axes.set_title(
        f"{format_label(name, 30)}: {format_label(provenance)}", loc="left", fontsize=10, fontweight="bold"
    )

    front = find_pareto_front(points)
    steps = [(_get_parameter_count(row), row.error) for row in front] + [
        (right, row.error) for row in front[-1:]
    ]
    axes.step(
        [x for x, _ in steps], [y for _, y in steps], where="post", color=_FRONT_COLOUR, linewidth=2, zorder=1
    )
    lines = [(x, y, next_x, y) for (x, y), (next_x, _) in pairwise(steps)]
    lines += [(x, y, x, next_y) for (_, y), (x, next_y) in pairwise(steps)]
    for row in unsized_rows:
        axes.axhline(row.error, color=COLOURS[row.kind], linestyle=":", linewidth=1, zorder=1)
        lines.append((left, row.error, right, row.error))
    for row in points:
        colour = COLOURS[row.kind]
        if bar := bars[id(row)]:
            axes.plot([_get_parameter_count(row)] * 2, bar, color=colour, linewidth=0.8, alpha=0.6)
            lines.append((_get_parameter_count(row), bar[0], _get_parameter_count(row), bar[1]))
        axes.plot(
            _get_parameter_count(row),
            row.error,
            _MARKERS[row.kind],
            color=colour,
            markersize=5,
            zorder=3,
        )

    # Label priority: the best row of each model, then cited rows, then the Pareto front.
    best = {row.model: row for row in reversed(points)}
    labelled_rows = sorted(
        points, key=lambda row: (best[row.model] is not row, not row.citation, row not in front)
    )
    anchors = [(right / 8, row) for row in unsized_rows] + [
        (_get_parameter_count(row), row) for row in labelled_rows[:_MAX_LABELS]
    ]
    labels = [
        (x, row.error, format_label(format_model_cell(row), 60), COLOURS[row.kind]) for x, row in anchors
    ]
    draw_labels(axes, labels, [(_get_parameter_count(row), row.error) for row in points], lines)
