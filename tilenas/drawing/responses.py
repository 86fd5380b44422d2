"""Figures of continuous labels: their distribution over a task, and spectra beside their designs."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tilenas.core.continuous import Regression, format_heading
from tilenas.core.grid import Grid
from tilenas.core.spectrum import Spectrum
from tilenas.core.task import Task
from tilenas.drawing.samples import draw_design

MAX_PLOTTED_OUTPUTS = 6
_CURVE_COLOURS = ("#1c2430", "#0b63b6")
_LINE_STYLES = ("-", "--", ":", "-.")


def draw_response_figure(task: Task, target: Regression, title: str, design_count: int) -> Figure:
    """For spectra, some training rows. Otherwise each output's histogram, and designs across its range."""
    rows = task.train
    if isinstance(target, Spectrum):
        count = min(len(rows), 3 * design_count)
        curves = [{"": labels} for labels in rows.labels[:count]]
        figure = draw_spectra_figure(
            rows.designs[:count], curves, [""] * count, task.grid, target, design_count
        )
    else:
        labels, output_count = (
            rows.labels.reshape(len(rows), -1),
            min(target.output_count, MAX_PLOTTED_OUTPUTS),
        )
        figure = Figure((3.6 + 1.4 * design_count, 1.9 * output_count + 0.4), dpi=110, layout="constrained")
        grid_spec = figure.add_gridspec(
            output_count, 1 + design_count, width_ratios=[2.4] + [1] * design_count
        )
        for output, column in enumerate(labels.T[:output_count]):
            axes = figure.add_subplot(grid_spec[output, 0])
            axes.hist(column, bins=40 if np.ptp(column) else 1, color=_CURVE_COLOURS[1])
            heading = format_heading(target.output_names[output], target.output_units[output])
            _style_axes(axes, heading, "training rows")
            ranks = np.linspace(0, len(column) - 1, design_count).round().astype(int)
            for index, row in enumerate(np.argsort(column, kind="stable")[ranks], 1):
                axes = figure.add_subplot(grid_spec[output, index])
                draw_design(axes, rows.designs[row], task.grid)
                axes.set_title(f"{column[row]:.4g}", fontsize=9)
    figure.suptitle(title, x=0.01, ha="left", parse_math=False)
    return figure


def draw_spectra_figure(
    designs: Sequence[np.ndarray] | np.ndarray,
    curves: Sequence[Mapping[str, np.ndarray]],
    titles: Sequence[str],
    grid: Grid,
    target: Spectrum,
    column_count: int,
) -> Figure:
    """Each design beside its `curves`, which map a name for the legend to a row of labels."""
    row_count = -(-len(designs) // column_count)
    figure = Figure((4.2 * column_count, 1.9 * row_count + 0.5), dpi=110, layout="constrained")
    grid_spec = figure.add_gridspec(row_count, 2 * column_count, width_ratios=[1, 2.2] * column_count)
    frequency_label = format_heading("frequency", target.frequency_unit or "index")
    value_label = format_heading(", ".join(target.quantities), target.unit)
    for index, (design, named_labels, title) in enumerate(zip(designs, curves, titles, strict=True)):
        row, column = divmod(index, column_count)
        draw_design(figure.add_subplot(grid_spec[row, 2 * column]), design, grid)
        axes = figure.add_subplot(grid_spec[row, 2 * column + 1])
        for (name, labels), colour in zip(named_labels.items(), _CURVE_COLOURS, strict=False):
            components = zip(target.curve_names, labels.reshape(len(target.curve_names), -1), strict=True)
            for (curve_name, values), style in zip(components, _LINE_STYLES, strict=False):
                label = f"{name} {curve_name * target.is_complex}".strip().replace("$", r"\$")
                axes.plot(target.frequencies, values, style, color=colour, linewidth=1.1, label=label)
        axes.margins(x=0)
        axes.set_title(title, fontsize=9, loc="left")
        _style_axes(axes, frequency_label * (row == row_count - 1), value_label * (column == 0))
    if handles := figure.axes[1].get_legend_handles_labels()[0]:
        legend_columns = min(4, 2 * column_count)
        figure.legend(
            handles=handles, loc="outside lower center", ncols=legend_columns, frameon=False, fontsize=8
        )
    return figure


def _style_axes(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set_xlabel(x_label, fontsize=9, parse_math=False)
    axes.set_ylabel(y_label, fontsize=9, parse_math=False)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
