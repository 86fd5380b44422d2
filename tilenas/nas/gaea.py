"""GAEA (Li et al., arXiv:2004.07802)."""

import math
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from tilenas.nas.strategy import Strategy

_LOG_FLOOR = math.log(1e-5)


@dataclass(frozen=True)
class Gaea(Strategy):
    """Exponentiated gradient on the simplex: p <- normalise(max(p exp(-rate g), 1e-5)).

    In log space that is a plain gradient step, which cannot overflow. The budgets have far fewer steps
    than the paper, so by default the learning rate is five times its own, and the network weights
    follow Muon.
    """

    rate: float = 0.5

    def direction(self, probabilities: Tensor, gradient: Tensor) -> Tensor:
        return gradient

    def project(self, logits: Tensor, edges: bool) -> Tensor:
        return (logits if edges else logits.clamp_min(_LOG_FLOOR)).log_softmax(-1)

    def initial_logits(self, rows: int, options: int) -> Tensor:
        return super().initial_logits(rows, options).log_softmax(-1)


@dataclass(frozen=True)
class SingleLevelGaea(Gaea):
    """GAEA with both steps drawing from all the training rows."""

    bilevel: ClassVar[bool] = False
