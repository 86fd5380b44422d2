"""The boundary probe of van Mastrigt et al. (arXiv:2202.03049): random walks out of one class."""

from tilenas.probe.command import ProbedRun, ProbedRuns, probe

__all__ = ["ProbedRun", "ProbedRuns", "probe"]
