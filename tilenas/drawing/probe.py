"""The boundary probe's figure: the fraction of random walks in their start class at each step."""

import numpy as np
from matplotlib.figure import Figure

from tilenas.core.probe_result import ProbeResult

_LABELLER_COLOUR, _MODEL_COLOUR = "#1c2430", "#e0452c"


def draw_probe_figure(result: ProbeResult) -> Figure:
    """Draw the observed fractions as markers and the fitted curves as lines."""
    figure = Figure(figsize=(6, 3.8))
    axes = figure.add_axes((0.11, 0.13, 0.86, 0.78))
    steps = np.array(result.steps)
    labeller_name = "simulated" if result.provenance == "simulated" else "exact"
    for name, curve, colour, marker, line_style in (
        (labeller_name, result.exact, _LABELLER_COLOUR, "o", "-"),
        ("model", result.model, _MODEL_COLOUR, "x", "--"),
    ):
        beta = f"β = {curve.beta:.3g}"
        if curve.alpha is None:
            axes.plot([], [], " ", label=f"{name}: puts no start in the class, {beta}")
            continue
        alpha = f"\N{GREEK SMALL LETTER ALPHA} = {curve.alpha:.3f} ± {curve.alpha_error:.3f}"
        label = f"{name}: {alpha}, {beta}"
        axes.plot(steps, curve.share, marker, color=colour, fillstyle="none", markersize=5, label=label)
        axes.plot(steps, curve.fit, line_style, color=colour, linewidth=1)
    if np.diff(steps).max() > 1:
        axes.set_xscale("symlog", base=2, linthresh=1, linscale=0.5)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlim(-0.2, 1.2 * steps[-1])
    else:
        axes.locator_params(axis="x", integer=True)
    axes.set_ylim(-0.03, 1.03)
    axes.set_xlabel("random steps")
    axes.set_ylabel(f"fraction in class “{result.start_class}”", parse_math=False)
    axes.set_title(
        f"{result.walks:,} walks; the model is wrong on {result.neighbour_error:.2%} "
        f"of {result.neighbours:,} one-step neighbours",
        fontsize=9,
    )
    axes.legend(frameon=False, fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    return figure
