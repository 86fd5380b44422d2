"""Search, select, retrain and score. This is the only code that sees the test split."""

from tilenas.experiment.commands import evaluate, fit_searched, run, search, train
from tilenas.experiment.model import Model, load_model

__all__ = ["Model", "evaluate", "fit_searched", "load_model", "run", "search", "train"]
