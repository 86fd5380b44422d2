"""The result of a boundary probe, as a run's probe.json stores it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tilenas.core.formats import from_builtins, read_json, to_builtins, write_json
from tilenas.core.record import PROBE_FILE


@dataclass(frozen=True, kw_only=True)
class DecayFit:
    """The fit of rho(s) = alpha^s + beta (1 - alpha^(s - 1)) to the classes that one classifier assigns.

    Attributes:
        walks: The number of walks that start in the class. If 0, `alpha` is None and the lists are empty.
        share: The observed fraction of those walks in the class at each step.
        fit: rho(s) at each step.
    """

    walks: int
    beta: float
    beta_error: float
    alpha: float | None
    alpha_error: float | None
    share: list[float]
    fit: list[float]


@dataclass(frozen=True, kw_only=True)
class ProbeResult:
    """The fits of the labeller (`exact`) and of a model to the same random walks.

    Attributes:
        start_class: The name of the class in which the walks start; stored as "class".
        steps: The step numbers at which the walks were classified, from 0.
        neighbours: The number of one-step neighbours of the start designs that were classified.
        neighbour_error: The model's error rate on them.
    """

    start_class: str = "C"
    provenance: str = "exact"
    seed: int
    steps: list[int]
    walks: int
    exact: DecayFit
    model: DecayFit
    neighbours: int
    neighbour_error: float

    def save(self, run_directory: Path) -> None:
        """Write probe.json in `run_directory`."""
        document = to_builtins(self)
        write_json(run_directory / PROBE_FILE, "probe", {"class": document.pop("start_class"), **document})

    @classmethod
    def load(cls, run_directory: Path) -> Self:
        """Read probe.json in `run_directory`."""
        path = run_directory / PROBE_FILE
        document = read_json(path, "probe")
        if "class" in document:
            document["start_class"] = document.pop("class")
        return from_builtins(document, cls, str(path))
