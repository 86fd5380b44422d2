"""A search space for lattices: exact symmetries, periodic padding, and row and column pooling."""

from tilenas.search_spaces.lattice.space import LatticeSpace

__all__ = ["LatticeSpace"]
