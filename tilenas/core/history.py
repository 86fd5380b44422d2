"""The typed results of training and search that a record keeps."""

from dataclasses import dataclass
from typing import NamedTuple

from tilenas.core.genotype import Genotype
from tilenas.core.scores import ValidationScores


@dataclass(frozen=True, kw_only=True)
class CurvePoint(ValidationScores):
    """One validation check of a training; `train_loss` is the mean since the previous check."""

    step: int
    train_loss: float


@dataclass(frozen=True, kw_only=True)
class Candidate(ValidationScores):
    """An architecture that a search proposed, with its scores after a short training."""

    genotype: Genotype
    parameters: int


@dataclass(frozen=True)
class ChoiceWeights:
    """The architecture weights of one choice: a distribution over `options` for each of `rows`."""

    rows: tuple[str, ...]
    options: tuple[str, ...]
    probabilities: list[list[float]]


@dataclass(frozen=True)
class SearchSnapshot:
    """The architecture weights at one step, by choice, and the mean entropy of their rows."""

    step: int
    entropy: float
    weights: dict[str, ChoiceWeights]


@dataclass(frozen=True)
class Example:
    """A test design as nested lists, with its label and the model's prediction."""

    design: list
    true: int | float | list[int | float]
    predicted: int | float | list[int | float]


class PredictedValue(NamedTuple):
    """One output of one test row of a regression."""

    output: int
    true: float
    predicted: float
