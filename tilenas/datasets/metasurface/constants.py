"""The families and sizes of the metasurface tasks. This module imports no numerical library."""

from typing import Literal, get_args

Family = Literal["rdn", "plg", "plr", "ptn"]
FAMILIES: tuple[Family, ...] = get_args(Family)
FAMILY_DESCRIPTIONS: dict[Family, str] = {
    "rdn": "random pixels",
    "plg": "a polygon",
    "plr": "a ring",
    "ptn": "small shapes",
}
SUTD_ROW_COUNTS: dict[Family, int] = {"rdn": 111_000, "plg": 30_000, "plr": 60_000, "ptn": 60_000}
SIMULATED_ROW_COUNTS: dict[Family, int] = {**SUTD_ROW_COUNTS, "rdn": 118_000}
SIDE = 16  # of a layout, in pixels
FULL_POINTS = 1001  # frequencies of a full spectrum
LABEL_POINTS = 128  # the subset of those frequencies that determines the label
