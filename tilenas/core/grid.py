"""What a design is: its shape, the meaning of its values, its edges and its symmetries."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilenas.utils.errors import InputError

if TYPE_CHECKING:
    import numpy as np

MAX_RANGE_FACTOR = 100
SYMMETRIES = ("mirror-up-down", "mirror-left-right", "half-turn", "quarter-turn", "transpose", "shift")


@dataclass(frozen=True)
class Grid:
    """Designs come as (N, rows, columns), or (N, channels, rows, columns) with several channels.

    Attributes:
        tiles: The values (0 to 255) that name kinds of tile; empty where values are amounts.
        corners: Tiles 0 to 3 name a corner, clockwise from the top left, and so rotate with the design.
        periodic: Whether neighbours wrap around the edges.
        symmetries: The transformations, from `SYMMETRIES`, that leave the label unchanged.
        mean: With `spread`, standardises each channel of a grey design; empty leaves values as they are.
        levels: The only amounts that occur, such as (-1, 1); empty for tiles and for continuous amounts.
        value_range: The minimum and maximum of continuous amounts; empty if unknown.
    """

    rows: int
    columns: int
    channels: int = 1
    tiles: tuple[int, ...] = ()
    corners: bool = False
    periodic: bool = False
    symmetries: tuple[str, ...] = ()
    mean: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()
    value_range: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if min(self.rows, self.columns) < 3:
            raise InputError(f"designs must be at least 3x3, got {self.rows}x{self.columns}")
        for name in self.symmetries:
            if name not in SYMMETRIES:
                raise InputError(f"unknown symmetry {name!r}; choose from {', '.join(SYMMETRIES)}")
            if name in ("quarter-turn", "transpose") and self.rows != self.columns:
                raise InputError(f"{name} needs square designs, got {self.rows}x{self.columns}")
        if self.shifts and not self.periodic:
            raise InputError("the shift symmetry needs periodic edges; add --data.periodic true")
        if self.corners and not (self.periodic and self.tiles == (0, 1, 2, 3) and self.channels == 1):
            raise InputError("corner tiles must be 0 to 3, in one channel, on a periodic grid")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one design."""
        return (self.rows, self.columns) if self.channels == 1 else (self.channels, self.rows, self.columns)

    @property
    def shifts(self) -> bool:
        """Whether a periodic shift keeps the label."""
        return "shift" in self.symmetries

    def find_invalid_values(self, designs: "np.ndarray") -> "np.ndarray":
        """A boolean mask, shaped like `designs`, of the values that a model of this grid must refuse.

        Continuous amounts are refused only on another scale, such as 0 to 255 against 0 to 1.
        """
        import numpy as np

        if self.tiles:
            return ~np.isin(designs, self.tiles)
        if self.levels:
            with np.errstate(over="ignore"):
                return ~np.isin(designs.astype(np.float32), np.array(self.levels, np.float32))
        invalid = ~np.isfinite(designs)
        if self.value_range and designs.size:
            low, high = self.value_range
            margin = MAX_RANGE_FACTOR * (high - low)
            invalid |= (designs < np.float64(low - margin)) | (designs > np.float64(high + margin))
            if MAX_RANGE_FACTOR <= high <= 255 and 0 <= designs.min() < designs.max() <= 1:
                invalid |= designs > 0
        return invalid

    def format_valid_values(self) -> str:
        """The values that `find_invalid_values` accepts, for an error message."""
        if values := self.tiles or self.levels:
            return ", ".join(f"{value:g}" for value in values)
        if self.value_range:
            return f"values on the scale of {self.value_range[0]:g} to {self.value_range[1]:g}"
        return "finite values"
