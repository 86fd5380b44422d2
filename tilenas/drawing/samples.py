"""Figures of designs: M2 cells as bars and hinges, other grids as pixels, metasurfaces with spectra."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from tilenas.core.grid import Grid

_LINE_COLOUR, _SUBSTRATE_COLOUR, _METAL_COLOUR, _RIGID_COLOUR, _FLOPPY_COLOUR, _SOLVER_COLOUR = (
    "#1c2430",
    "#f3f1ea",
    "#a85a24",
    "#d5dbe3",
    "#e0452c",
    "#1f6fc2",
)
# A block's corners as (x, y) with y downwards, in the order of the tile numbers, and the mid-side after each.
_CORNERS = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])
_MIDPOINTS = (_CORNERS + np.roll(_CORNERS, -1, 0)) / 2


class Curves(NamedTuple):
    """One curve of 1 - |r_xx| for each design."""

    frequencies_ghz: np.ndarray
    values: np.ndarray


class Spectra(NamedTuple):
    """The solver's curves, and a dataset's own to draw under them.

    Attributes:
        marks: (N, 2) the point that gave each design its class, which may miss a narrow peak.
    """

    simulated: Curves
    marks: np.ndarray
    stored: Curves | None = None


def draw_design(axes: Axes, design: np.ndarray, grid: Grid) -> None:
    """Draw one design of `grid.shape`, with its first row at the top and its channels side by side."""
    if grid.corners:
        _draw_linkage(axes, design)
    else:
        _draw_pixels(axes, design.reshape(grid.channels, grid.rows, grid.columns), grid)
    axes.set(xticks=[], yticks=[], aspect="equal")


def draw_samples_figure(
    designs: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    grid: Grid,
    title: str,
    spectra: Spectra | None = None,
) -> Figure:
    """One row of designs for each class, each design with its spectrum if there are `spectra`."""
    panels = [1.0, 1.5] if spectra else [min(4.0, max(0.6, grid.channels * grid.columns / grid.rows))]
    widths = panels * int(np.bincount(labels).max())
    size = (max(4, 1.5 * sum(widths) + 0.6), 1.6 * len(classes) + 0.7)
    figure = Figure(size, dpi=110, layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", parse_math=False)
    grid_spec = figure.add_gridspec(len(classes), len(widths), width_ratios=widths)
    for label, name in enumerate(classes):
        for column, row in enumerate(np.flatnonzero(labels == label).tolist()):
            axes = figure.add_subplot(grid_spec[label, len(panels) * column])
            draw_design(axes, designs[row], grid)
            if not column:
                text, rotation = textwrap.fill(name, 18, max_lines=2), 0 if len(name) < 3 else 90
                axes.set_ylabel(text, fontsize=9, parse_math=False, rotation=rotation, labelpad=8)
            if spectra:
                _draw_spectrum(figure.add_subplot(grid_spec[label, 2 * column + 1]), spectra, row)
    if spectra:
        figure.legend(handles=figure.axes[1].lines, loc="outside upper right", ncols=3, frameon=False)
        figure.supxlabel("1 - |r_xx| against frequency in GHz; the electric field is vertical", fontsize=9)
    return figure


def _draw_spectrum(axes: Axes, spectra: Spectra, row: int) -> None:
    if stored := spectra.stored:
        axes.plot(stored.frequencies_ghz, stored.values[row], color="#9aa3ad", linewidth=2.5, label="stored")
    frequencies, values = spectra.simulated
    axes.plot(frequencies, values[row], color=_SOLVER_COLOUR, linewidth=1, label="simulated")
    axes.plot(
        *spectra.marks[row], "o", color=_LINE_COLOUR, markersize=3, clip_on=False, label="sets the class"
    )
    axes.margins(x=0)
    axes.tick_params(labelsize=7)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_pixels(axes: Axes, channels: np.ndarray, grid: Grid) -> None:
    if grid.tiles:
        tile_count = len(grid.tiles)
        shades = np.searchsorted(sorted(grid.tiles), channels) / max(1, tile_count - 1)
        colours = (
            ListedColormap([_SUBSTRATE_COLOUR, _METAL_COLOUR]) if tile_count <= 2 else colormaps["viridis"]
        )
    elif grid.mean:  # one scale for all of a task's designs, the mean ± 2 standard deviations
        shades = (
            0.5 + (channels - np.reshape(grid.mean, (-1, 1, 1))) / np.reshape(grid.spread, (-1, 1, 1)) / 4
        )
        colours = colormaps["Greys"]
    else:
        shades, colours = (channels - channels.min()) / (np.ptp(channels) or 1), colormaps["Greys"]
    padded = np.pad(shades, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
    axes.imshow(np.hstack(list(padded))[:, :-1], colours, vmin=0, vmax=1, interpolation="nearest")


def _draw_linkage(axes: Axes, design: np.ndarray) -> None:
    """Each block has eight perimeter bars, and a bar across every corner but its floppy one."""
    rows, columns = design.shape
    origins = np.indices((columns, rows)).T.reshape(-1, 1, 2)
    corners, next_midpoints = origins + _CORNERS, origins + _MIDPOINTS
    previous_midpoints = np.roll(next_midpoints, 1, 1)
    floppy = design.reshape(-1, 1) == np.arange(4)
    triangles = np.stack([previous_midpoints, corners, next_midpoints], 2)
    line_scale = min(1.0, 5 / max(rows, columns))
    axes.add_collection(PolyCollection(list(triangles[~floppy]), facecolors=_RIGID_COLOUR, linewidths=0))
    bars = [*triangles.reshape(-1, 3, 2), *triangles[~floppy][:, ::2]]
    axes.add_collection(LineCollection(bars, colors=_LINE_COLOUR, linewidths=0.7 * line_scale))
    x, y = np.unique(np.concatenate([corners, next_midpoints]).reshape(-1, 2), axis=0).T
    axes.scatter(
        x,
        y,
        s=5 * line_scale**2,
        color="white",
        edgecolors=_LINE_COLOUR,
        linewidths=0.5 * line_scale,
        zorder=3,
    )
    x, y = triangles[floppy].mean(1).T
    axes.scatter(x, y, s=9 * line_scale**2, color=_FLOPPY_COLOUR, linewidths=0, zorder=3)
    axes.set(xlim=(-0.15, columns + 0.15), ylim=(rows + 0.15, -0.15), frame_on=False)
