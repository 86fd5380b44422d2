"""Label layout for scatter plots, avoiding overlaps and ambiguous positions."""

import textwrap
from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from rich.cells import cell_len

from tilenas.report.style import SMALL_FONT

_MARKER_RADIUS = 4
_MAX_LINE_LENGTH = 24
_LINE_HEIGHT = 1.2 * SMALL_FONT
# Candidate positions in order of preference: (side of the point, text lines above it).
_CANDIDATE_POSITIONS = [
    (side, lines)
    for lines, side in product((0, 0.9, -0.9, 1.9, -1.9, 2.9, -2.9, 4, -4, 5, -5, 6, -6, 7, -7), (1, -1, 0))
    if side or lines
]


def draw_labels(
    axes: Axes,
    labels: Sequence[tuple[float, float, str, str]],
    markers: Sequence[tuple[float, float]],
    segments: Sequence[tuple[float, float, float, float]],
) -> None:
    """Draw each (x, y, text, colour) at the position of least overlap. Axis limits must be final.

    Args:
        markers: The points to avoid.
        segments: Horizontal or vertical lines to avoid, as (x, y, x, y).
    """
    scale = 72 / axes.figure.dpi

    def to_points(coordinates: ArrayLike) -> np.ndarray:
        return axes.transData.transform(np.reshape(coordinates, (-1, 2))) * scale

    ends = np.sort(to_points(segments).reshape(-1, 2, 2), axis=1)
    marker_points = to_points(markers)
    occupied = np.vstack(
        [_build_boxes(marker_points, 2 * _MARKER_RADIUS), np.hstack([ends[:, 0] - 0.5, ends[:, 1] + 0.5])]
    )
    sides, lines = np.transpose(_CANDIDATE_POSITIONS)
    offsets = np.stack([sides * (_MARKER_RADIUS + 2), lines * _LINE_HEIGHT], axis=1)
    is_distant = abs(lines) > 1
    # A label must be nearer to its own point than to any other, by a margin unless it is at the same height.
    margins = np.where(lines == 0, -2, 2)[:, None]
    for x, y, text, colour in labels:
        wrapped = textwrap.wrap(text, _MAX_LINE_LENGTH, break_long_words=False, break_on_hyphens=False) or [
            ""
        ]
        point = to_points((x, y))
        size = np.array([0.58 * SMALL_FONT * max(map(cell_len, wrapped)), _LINE_HEIGHT * len(wrapped)])
        boxes = _build_boxes(point + offsets + np.outer(sides, [size[0] / 2, 0]), size)
        others = marker_points[np.linalg.norm(marker_points - point, axis=1) > _MARKER_RADIUS]
        is_ambiguous = (_compute_distances(boxes, others) < _compute_distances(boxes, point) + margins).any(
            axis=1
        )
        # A distant label needs a leader line, which is approximated by small boxes.
        leaders = np.array(
            [_build_boxes(point + fraction * offsets, 3) for fraction in np.linspace(0.4, 0.9, 6)]
        )
        outside = size.prod() - _compute_overlap(boxes, np.array([axes.bbox.extents]) * scale)
        crossing_penalty = is_distant * sum(_compute_overlap(part, occupied) for part in leaders)
        ambiguity_penalty = is_ambiguous * np.where(is_distant, 10, size.prod())
        best = np.argmin(
            (
                _compute_overlap(boxes, occupied)
                + crossing_penalty
                + ambiguity_penalty
                + 3 * outside
                + 4 * abs(lines)
            ).round()
        )
        occupied = np.vstack([occupied, boxes[best], *(leaders[:, best] if is_distant[best] else [])])
        leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.4, "shrinkA": 0, "patchA": None}
        leader["relpos"] = ((1 - sides[best]) / 2, 0.5 if sides[best] else float(lines[best] < 0))
        axes.annotate(
            "\n".join(wrapped),
            (x, y),
            xytext=offsets[best],
            textcoords="offset points",
            ha={1: "left", 0: "center", -1: "right"}[sides[best]],
            va="center",
            color=colour,
            fontsize=SMALL_FONT,
            arrowprops=leader if is_distant[best] else None,
        )


def _build_boxes(centres: np.ndarray, size: np.ndarray | float) -> np.ndarray:
    return np.hstack([centres - size / 2, centres + size / 2])


def _compute_distances(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The distance from each box to each point."""
    return np.linalg.norm(points - np.clip(points, boxes[:, None, :2], boxes[:, None, 2:]), axis=2)


def _compute_overlap(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each (left, bottom, right, top) box, the area of its intersections with `others`."""
    low = np.maximum(boxes[:, None, :2], others[:, :2])
    high = np.minimum(boxes[:, None, 2:], others[:, 2:])
    return (high - low).clip(0).prod(axis=2).sum(axis=1)
