"""Layered layout of a directed acyclic graph, from left to right (Sugiyama's method)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from statistics import fmean

COLUMN_GAP = 32
ROW_GAP = 10
_SWEEP_COUNT = 9

Link = tuple[int, int]


@dataclass
class Box:
    """A rectangle centred at (x, y)."""

    width: float
    height: float
    x: float = 0
    y: float = 0
    column_width: float = 0


def arrange_boxes(boxes: Sequence[Box], links: Sequence[Link]) -> list[list[Box]]:
    """Move the boxes into the positive quadrant, and return each link's route from its start to its end.

    A link goes from a box to a later one. In each column that it passes, its route has a zero-size
    dummy box, so that no line runs through a label.
    """
    all_boxes = list(boxes)
    depths = [0] * len(boxes)
    for start, end in sorted(links):
        depths[end] = max(depths[end], depths[start] + 1)
    routes = []
    for start, end in links:
        crossed_depths = range(depths[start] + 1, depths[end])
        routes.append([start, *range(len(all_boxes), len(all_boxes) + len(crossed_depths)), end])
        all_boxes += [Box(0, 0) for _ in crossed_depths]
        depths += crossed_depths
    columns = [[n for n, depth in enumerate(depths) if depth == each] for each in range(max(depths) + 1)]
    y_coordinates = _compute_y_coordinates(
        all_boxes, columns, [step for route in routes for step in pairwise(route)], depths
    )
    top = min(y - box.height / 2 for y, box in zip(y_coordinates, all_boxes, strict=True))
    left = 0.0
    for column in columns:
        width = max(all_boxes[n].width for n in column)
        for n in column:
            all_boxes[n].x, all_boxes[n].y = left + width / 2, y_coordinates[n] - top
            all_boxes[n].column_width = width
        left += width + COLUMN_GAP
    return [[all_boxes[n] for n in route] for route in routes]


def _compute_y_coordinates(
    boxes: list[Box], columns: list[list[int]], steps: list[Link], depths: list[int]
) -> list[float]:
    """Return the y coordinates with the fewest crossings over alternating barycentre sweeps."""
    y = [0.0] * len(boxes)
    sweeps = []
    for sweep in range(_SWEEP_COUNT):
        forward = sweep % 2 == 0
        directed_steps = steps if forward else [(end, start) for start, end in steps]
        for column in columns if forward else reversed(columns):
            barycentres = {
                n: fmean([y[other] for other, box in directed_steps if box == n] or [y[n]]) for n in column
            }
            order = sorted(column, key=lambda n: (barycentres[n], y[n]))
            y[order[0]] = barycentres[order[0]]
            for above, n in pairwise(order):
                y[n] = max(barycentres[n], y[above] + (boxes[above].height + boxes[n].height) / 2 + ROW_GAP)
            drift = fmean(y[n] - barycentres[n] for n in column)
            for n in column:
                y[n] -= drift
        crossings = sum(
            depths[a] == depths[c] and (y[a] - y[c]) * (y[b] - y[d]) < 0
            for (a, b), (c, d) in combinations(steps, 2)
        )
        sweeps.append((crossings, max(y) - min(y), list(y)))
    return min(sweeps)[2]
