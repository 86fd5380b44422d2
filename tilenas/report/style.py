"""Colours, axes and SVG output common to the report's figures."""

import io
import warnings
from collections.abc import Sequence
from math import floor, log10

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tilenas.leaderboard.table import sanitize_text

COLOURS = {"searched": "#0b63b6", "control": "#d9822b", "baseline": "#59626e", "cited": "#a3266f"}
SMALL_FONT = 8
_LOG_SCALE_MIN_SCORE = 0.97


def format_label(text: str, max_length: int = 40) -> str:
    """Truncate user-supplied `text` to `max_length` and escape it for mathtext."""
    text = sanitize_text(text)
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[-(max_length // 2) + 1 :]}"
    return text.replace("$", r"\$")


def add_axes(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Add axes at a position in inches. A fixed layout draws several times faster than an automatic one."""
    figure_width, figure_height = figure.get_size_inches()
    axes = figure.add_axes(
        (left / figure_width, bottom / figure_height, width / figure_width, height / figure_height)
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=SMALL_FONT)
    return axes


def configure_metric_axis(axes: Axes, errors: Sequence[float], is_error: bool) -> bool:
    """Fit the y axis to `errors`, and return whether it shows a score's errors on a log scale."""
    axes.grid(axis="y", color="#e8eaed", linewidth=0.6)
    axes.set_axisbelow(True)
    if not is_error:
        return _configure_score_axis(axes, [1 - error for error in errors])
    if min(errors) > 0 and max(errors) > 10 * min(errors):
        axes.set(yscale="log", ylim=(min(errors) / 1.6, max(errors) * 1.6))
    else:
        margin = 0.09 * (max(errors) - min(errors)) or 0.1 * max(errors) or 1
        axes.set_ylim(min(errors) - margin, max(errors) + margin)
    return False


def _configure_score_axis(axes: Axes, scores: Sequence[float]) -> bool:
    """Fit the y axis to `scores`, and return whether the errors are on a log scale.

    Plot `1 - score`: the axis runs downwards and its ticks read as accuracies.
    """
    errors = [1 - score for score in scores]
    nonzero_errors = [error for error in errors if error > 1e-12]
    is_log_scale = (
        max(scores) > _LOG_SCALE_MIN_SCORE and bool(nonzero_errors) and max(errors) > 4 * min(errors)
    )
    if is_log_scale:
        power = floor(log10(min(nonzero_errors)))
        has_zero_error = len(nonzero_errors) < len(errors)
        # Linear below the smallest error, so that an error of zero can be plotted.
        axes.set_yscale("symlog", linthresh=10**power, linscale=0.5)
        steps = (1,) if max(errors) > 10 ** (power + 3) else (1, 2, 5)
        ticks = {0, 0.5, *(step * 10**each for each in range(power, 0) for step in steps)}
        axes.set_yticks(sorted(ticks), minor=False)
        axes.set_yticks([], minor=True)
        axes.set_ylim(1.4 * max(errors), -0.5 * 10**power if has_zero_error else min(errors) / 1.5)
    else:
        margin = 0.09 * (max(errors) - min(errors)) or 0.01
        axes.set_ylim(max(errors) + margin, min(errors) - margin)
        axes.locator_params(axis="y", nbins=7, steps=[1, 2, 5, 10])
    axes.yaxis.set_major_formatter(lambda error, _: f"{1 - error:.8g}" if error > -1e-12 else "")
    return is_log_scale


def render_svg(figure: Figure) -> str:
    """Render `figure` as deterministic SVG. Text is not converted to paths, to keep the file small."""
    text = io.StringIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tilenas"}),
        warnings.catch_warnings(),
    ):
        # The viewer's fonts draw the text, so it does not matter what matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
