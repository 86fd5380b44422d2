"""The cell space of DARTS (Liu et al., 2019), with the partial channels of PC-DARTS (Xu et al., 2020)."""

from tilenas.search_spaces.darts.operations import OPERATIONS
from tilenas.search_spaces.darts.published import SUTD_CELL
from tilenas.search_spaces.darts.space import DartsSpace

__all__ = ["OPERATIONS", "SUTD_CELL", "DartsSpace"]
