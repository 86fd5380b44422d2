"""Figures of a regression's or a multi-label model's test predictions."""

import numpy as np
from matplotlib.figure import Figure

from tilenas.core.continuous import Regression, format_heading
from tilenas.core.record import Record
from tilenas.core.scores import MultiLabelScores
from tilenas.core.spectrum import Spectrum
from tilenas.drawing.responses import MAX_PLOTTED_OUTPUTS, draw_spectra_figure
from tilenas.report.style import COLOURS, SMALL_FONT, add_axes, format_label

_MAX_PLOTTED_LABELS = 30


def draw_parity_figure(record: Record, target: Regression) -> Figure:
    """Predicted against true values: one panel for each output, or one for all of a common unit or many."""
    outputs, true, predicted = np.array(record.predicted_values).T
    panels = {format_label(target.description.partition(" at ")[0], 30): (true, predicted)}
    if not isinstance(target, Spectrum) and target.output_count <= MAX_PLOTTED_OUTPUTS:
        headings = map(format_label, map(format_heading, target.output_names, target.output_units))
        panels = {
            name: (true[outputs == index], predicted[outputs == index]) for index, name in enumerate(headings)
        }
    column_count = min(3, len(panels))
    row_count = -(-len(panels) // column_count)
    figure = Figure(figsize=(3.3 * column_count, 3.3 * row_count), dpi=150)
    for index, (name, values) in enumerate(panels.items()):
        row, column = divmod(index, column_count)
        axes = add_axes(figure, 0.8 + 3.3 * column, 0.6 + 3.3 * (row_count - 1 - row), 2.35, 2.35)
        limits = [np.min(values), np.max(values)]
        axes.plot(limits, limits, color=COLOURS["baseline"], linewidth=0.8)
        axes.plot(*values, ".", color=COLOURS["searched"], markersize=3, alpha=0.6, rasterized=True)
        axes.set_xlabel(f"true {name}", fontsize=9)
        axes.set_ylabel("predicted", fontsize=9)
        axes.locator_params(nbins=5)
    return figure


def draw_example_spectra_figure(record: Record, target: Spectrum) -> Figure:
    """The best, the median and the worst test spectrum."""
    designs, curves, titles = [], [], []
    for rank, example in zip(("best", "median", "worst"), record.mistakes, strict=True):
        true, predicted = np.array(example.true), np.array(example.predicted)
        designs.append(np.array(example.design))
        curves.append({"true": true, "predicted": predicted})
        titles.append(f"{rank}: MSE {np.square(true - predicted).mean():.2g}")
    return draw_spectra_figure(designs, curves, titles, record.task.grid, target, column_count=1)


def draw_label_scores_figure(record: Record, scores: MultiLabelScores) -> Figure:
    """The F1 of each label, with the number of test rows that have it."""
    counts = np.array(scores.counts[:_MAX_PLOTTED_LABELS])
    supports = counts[:, 0] + counts[:, 2]
    names = [
        f"{format_label(name, 26)} ({count:,})"
        for name, count in zip(record.task.classes, supports, strict=False)
    ]
    figure = Figure(figsize=(4.8, 0.22 * len(names) + 0.7))
    axes = add_axes(figure, 2.2, 0.55, 2.4, 0.22 * len(names))
    axes.barh(
        range(len(names)),
        2 * counts[:, 0] / (counts.sum(1) + counts[:, 0]).clip(1),
        color=COLOURS["searched"],
    )
    axes.set_yticks(range(len(names)), names, fontsize=SMALL_FONT)
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
    axes.set_xlabel("F1 (test rows in brackets)", fontsize=9)
    return figure
