"""A grid of runs from one recipe, on this machine or as a Slurm job array."""

from tilenas.sweep.command import SweepError, sweep

__all__ = ["SweepError", "sweep"]
