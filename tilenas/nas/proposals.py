"""Infinite streams of architecture weights, from which candidates are derived."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from tilenas.core.history import SearchSnapshot
from tilenas.search_spaces.space import Choice

WeightTables = dict[str, np.ndarray]  # choice name -> (rows, options) probabilities

MIN_OPTION_PROBABILITY = 0.05  # below it, a structural option gets no trial


def generate_random_weights(choices: dict[str, Choice], rng: np.random.Generator) -> Iterator[WeightTables]:
    """Uniform samples from each row's simplex."""
    while True:
        yield {name: rng.dirichlet(np.ones(len(c.options)), len(c.rows)) for name, c in choices.items()}


def generate_perturbed_weights(
    history: list[SearchSnapshot],
    choices: dict[str, Choice],
    get_best_weights: Callable[[], WeightTables | None],
    rng: np.random.Generator,
) -> Iterator[WeightTables]:
    """The search's final weights, and then variations of the weights of the best candidate so far.

    First come the other probable options of each structural choice; then the weights from two thirds of
    the search, in case it got worse; then copies with increasing noise.
    """
    final, earlier = (
        {name: np.array(table.probabilities) for name, table in snapshot.weights.items()}
        for snapshot in (history[-1], history[2 * len(history) // 3])
    )
    yield final
    structural = [name for name in final if choices[name].structural]
    for name in structural:
        for option in np.argsort(-final[name][0], kind="stable")[1:]:
            if final[name][0, option] >= MIN_OPTION_PROBABILITY:
                yield (get_best_weights() or final) | {name: np.eye(len(choices[name].options))[[option]]}
    yield earlier | {name: (get_best_weights() or final)[name] for name in structural}
    for attempt in itertools.count():
        noise_scale = 0.4 + 0.02 * attempt
        yield {
            name: table if name in structural else _add_logit_noise(table, noise_scale, rng)
            for name, table in (get_best_weights() or final).items()
        }


def _add_logit_noise(table: np.ndarray, scale: float, rng: np.random.Generator) -> np.ndarray:
    """Noise in units of each row's standard deviation flips near ties first, however far the search went."""
    logits = np.log(table.clip(1e-8))
    logits += scale * (logits.std(1, keepdims=True) + 1e-6) * rng.normal(size=table.shape)
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)
