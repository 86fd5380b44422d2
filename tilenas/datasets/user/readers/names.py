"""What the names of columns and arrays state: pixel coordinates, a split, or a complex component."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from tilenas.datasets.user.readers.blocks import SPLIT_INDICES

# The "train" of x_train, train/x, trainX or XTrain; but not that of "strain".
_SPLIT_PATTERN = re.compile(
    rf"(?:(?<![a-z])|(?<=^[xy])|(?-i:(?=[A-Z])))({'|'.join(SPLIT_INDICES)})"
    r"(?:(?![a-z])|(?=[xy]$)|(?-i:(?=[A-Z])))",
    re.IGNORECASE,
)
_COMPONENT = re.compile(
    r"(?:(?<![a-z])|(?-i:(?=[A-Z][a-z])))(?:(real|re)|imaginary|imag|im)(?!(?-i:[a-z]))", re.IGNORECASE
)
_NUMERALS = re.compile(r"[-+]?\d[-+\d.,]*(e[-+]\d+)?")

Coordinates = tuple[float, ...]


def parse_split_name(name: str) -> tuple[int | None, str]:
    """The split index in a name and the rest of the name: "x_train" -> (0, "x")."""
    found = _SPLIT_PATTERN.search(name)
    if not found:
        return None, name
    return SPLIT_INDICES[found[1].lower()], (name[: found.start()] + name[found.end() :]).strip("_-./ ")


def find_complex_components(names: Sequence[str]) -> tuple[list[int], list[int]] | None:
    """The indices of the real and of the imaginary parts, if `names` are half one and half the other."""
    matches = [_COMPONENT.search(name) for name in names]
    real = [index for index, match in enumerate(matches) if match and match[1]]
    imaginary = [index for index, match in enumerate(matches) if match and not match[1]]
    return (real, imaginary) if names and 2 * len(real) == 2 * len(imaginary) == len(names) else None


def group_name_families(names: Sequence[str]) -> list[list[int]]:
    """The indices of the names that differ only in their numbers."""
    families = defaultdict(list)
    for index, name in enumerate(names):
        families[_NUMERALS.sub("0", name.casefold())].append(index)
    return list(families.values())


def sort_name_indices(names: Sequence[str]) -> list[int]:
    """The indices that sort one family by coordinates (p2 before p10); several families keep their order."""
    if len(group_name_families(names)) > 1:
        return list(range(len(names)))
    return sorted(range(len(names)), key=_parse_coordinates(names).__getitem__)


def infer_grid_shape(names: Sequence[str]) -> tuple[int, ...] | None:
    """The shape that sorted names such as r2c5 state, if they fill a grid."""
    points = _parse_coordinates(names)
    return _get_filled_shape(points) if points == sorted(points) else None


def _get_filled_shape(points: list[Coordinates]) -> tuple[int, ...] | None:
    if {len(point) for point in points} not in ({2}, {3}):
        return None
    shape = tuple(len(set(axis)) for axis in zip(*points, strict=True))
    return shape if math.prod(shape) == len(set(points)) == len(points) and min(shape[-2:]) >= 3 else None


def _parse_coordinates(names: Sequence[str]) -> list[Coordinates]:
    """The numbers in each name. The point of x0.25 and the minus of x-1 count; separators do not."""
    indices = [tuple(map(float, re.findall(r"\d+", name))) for name in names]
    axes = [set(axis) for axis in zip(*indices, strict=False)]
    if _get_filled_shape(indices) and all(max(axis) - min(axis) + 1 == len(axis) for axis in axes):
        numbers = [re.findall(r"-?\d+", name) for name in names]  # such as p3.12 or (3,12)
    else:
        mark = r"\." if any("." in name or name.count(",") > 2 for name in names) else ","
        pattern = rf"-?\d+(?:{mark}\d+)?(?:e[-+]\d+)?"
        numbers = [re.findall(pattern, name.casefold().replace("\N{MINUS SIGN}", "-")) for name in names]
    # A hyphen before the same integer field of every name is a separator, as in pixel-7.
    separated = {
        axis
        for axis, fields in enumerate(zip(*numbers, strict=False))
        if all(field[0] == "-" and field[1:].isdecimal() for field in fields)
    }
    return [
        tuple(float(field[axis in separated :].replace(",", ".")) for axis, field in enumerate(fields))
        for fields in numbers
    ]
