"""Figures about single runs."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from tilenas.core.history import CurvePoint
from tilenas.core.record import Record
from tilenas.core.scores import ClassificationScores
from tilenas.drawing.samples import draw_design
from tilenas.leaderboard.row import Row
from tilenas.leaderboard.table import format_model_cell
from tilenas.report.style import COLOURS, SMALL_FONT, add_axes, configure_metric_axis, format_label

_STRIP_PIXELS = 28
_STRIP_INCHES = 0.19
_OPTION_COLOURS = to_rgba_array(["#0b63b6", "#f0b36b", "#d5d9de", "#e9ebee", "white"])
_MAX_LABELLED_CLASSES = 16
_MAX_MISTAKES = 8


def draw_search_figure(record: Record) -> Figure:
    """The entropy over the search, and under it a strip of stacked probabilities for each decision."""
    history = record.architecture_history
    steps = [snapshot.step for snapshot in history]
    times = np.linspace(steps[0], steps[-1], 100)
    names, outcomes, strips = [], [], []
    for name, choice in history[-1].weights.items():
        probabilities = np.array([snapshot.weights[name].probabilities for snapshot in history])
        for index, row in enumerate(choice.rows):
            order = np.argsort(-probabilities[-1, index], kind="stable")
            names.append(format_label(name if len(choice.rows) == 1 else f"{name}: {row}", 36))
            outcomes.append(
                ", ".join(
                    f"{format_label(choice.options[n], 20)} {probabilities[-1, index, n]:.2f}"
                    for n in order[:2]
                )
            )
            strips.append(
                _render_strip(np.array([np.interp(times, steps, probabilities[:, index, n]) for n in order]))
            )

    height = _STRIP_INCHES * len(strips)
    left, right = (max(0.7, 0.15 + 0.063 * max(map(len, texts))) for texts in (names, outcomes))
    figure = Figure(figsize=(left + 2.2 + right, height + 1.7))
    entropy = add_axes(figure, left, height + 0.65, 2.2, 0.9)
    weights = add_axes(figure, left, 0.5, 2.2, height)
    step_range = (steps[0], max(steps[-1], steps[0] + 1))
    entropies = [snapshot.entropy for snapshot in history]
    entropy.plot(steps, entropies, ".-", color=COLOURS["searched"], markersize=3)
    entropy.set(xlim=step_range, xticks=[], ylim=(0, 1.1 * max(entropies) or 1))
    entropy.set_ylabel("entropy", fontsize=9)
    weights.imshow(
        np.vstack(strips), extent=(*step_range, len(strips), 0), aspect="auto", interpolation="none"
    )
    weights.set_yticks([])
    weights.locator_params(axis="x", nbins=4, integer=True)
    weights.set_xlabel("search step", fontsize=9)
    add_side_label = partial(
        weights.text, transform=weights.get_yaxis_transform(), va="center", fontsize=SMALL_FONT
    )
    for index, (name, outcome) in enumerate(zip(names, outcomes, strict=True)):
        add_side_label(-0.02, index + 0.55, name, ha="right")
        add_side_label(1.02, index + 0.55, outcome)
    return figure


def _render_strip(probabilities: np.ndarray) -> np.ndarray:
    """Render (options, times) probabilities as an RGBA image, the first option at the bottom."""
    levels = (np.arange(_STRIP_PIXELS)[::-1] + 0.5) / _STRIP_PIXELS
    option = (levels[:, None, None] > probabilities.cumsum(axis=0)[:-1]).sum(axis=1)
    colours = np.where(option < 2, option, 2 + option % 2)
    return _OPTION_COLOURS[np.pad(colours, ((4, 0), (0, 0)), constant_values=-1)]


def draw_curves_figure(runs: Sequence[tuple[Row, Record]]) -> Figure:
    """Validation score and training loss over the final training."""
    figure = Figure(figsize=(4.8, 4.3))
    score, loss = add_axes(figure, 0.8, 1.85, 3.8, 1.8), add_axes(figure, 0.8, 0.5, 3.8, 1.2)
    metric = runs[0][0].ranked
    assert metric is not None

    def get_error(point: CurvePoint) -> float:
        return point.validation_loss if metric.is_error else 1 - point.validation_metric

    for row, record in runs:
        steps = [point.step for point in record.curve]
        errors = [get_error(point) for point in record.curve]
        colour, label = COLOURS[row.kind], f"{row.kind}: {format_label(format_model_cell(row))}"
        score.plot(steps, errors, ".-", color=colour, markersize=3, label=label)
        loss.plot(steps, [point.train_loss for point in record.curve], ".-", color=colour, markersize=3)
    configure_metric_axis(
        score, [get_error(point) for _, run in runs for point in run.curve], metric.is_error
    )
    score.set(xlim=loss.get_xlim(), xticks=[])
    score.set_ylabel("validation\n" + ("MSE over variance" if metric.is_error else metric.name), fontsize=9)
    score.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize=SMALL_FONT, borderpad=0)
    loss.set_ylim(bottom=0)
    loss.locator_params(axis="x", nbins=5, integer=True)
    loss.set_ylabel("training loss", fontsize=9)
    loss.set_xlabel("training step", fontsize=9)
    return figure


def draw_confusion_figure(record: Record, scores: ClassificationScores) -> Figure:
    """Draw the test confusion matrix, shaded by the fraction of each true class."""
    counts = np.array(scores.confusion)
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    names = [format_label(name, 16) for name in record.task.classes]
    side, margin = min(0.6 + 0.55 * len(names), 5.0), 0.5 + 0.075 * max(3, *map(len, names))
    figure = Figure(figsize=(side + margin + 0.1, side + margin + 0.1))
    axes = add_axes(figure, margin, margin, side, side)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    if len(names) <= _MAX_LABELLED_CLASSES:
        axes.set_xticks(range(len(names)), names, rotation=90 if max(map(len, names)) > 5 else 0)
        axes.set_yticks(range(len(names)), names)
        for (true, predicted), count in np.ndenumerate(counts):
            colour = "white" if fractions[true, predicted] > 0.6 else "black"
            axes.text(predicted, true, f"{count:,}", ha="center", va="center", color=colour, size=SMALL_FONT)
    axes.set_xlabel("predicted class", fontsize=9)
    axes.set_ylabel("true class", fontsize=9)
    return figure


def draw_mistakes_figure(record: Record) -> Figure:
    """Draw misclassified test designs, four in each row."""
    mistakes = record.mistakes[:_MAX_MISTAKES]
    row_count = (len(mistakes) + 3) // 4
    figure = Figure(figsize=(1.25 * min(4, len(mistakes)), 1.55 * row_count), dpi=150)
    for index, mistake in enumerate(mistakes):
        axes = add_axes(
            figure, 0.075 + 1.25 * (index % 4), 0.05 + 1.55 * (row_count - 1 - index // 4), 1.1, 1.1
        )
        draw_design(axes, np.array(mistake.design), record.task.grid)
        # As vectors, the hundreds of bars and hinges would make up most of the page's size.
        for collection in axes.collections:
            collection.set_rasterized(True)
        true, predicted = (
            format_label(record.task.classes[cast(int, label)], 14)
            for label in (mistake.true, mistake.predicted)
        )
        axes.set_title(f"is {true}\ngot {predicted}", fontsize=SMALL_FONT, pad=3, y=1)
    return figure
