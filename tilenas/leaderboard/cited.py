"""The results that the two papers report, by task."""

from dataclasses import replace
from functools import partial

from tilenas.core.record import TaskSummary
from tilenas.core.scores import ClassificationScores
from tilenas.leaderboard.row import RankedMetric, Row

MECHANICAL_CITATION = "van Mastrigt et al., arXiv:2202.03049"
METASURFACE_CITATION = "Zhang et al., arXiv:2203.00002"


# `get_cited_rows` fills in the task.
_build_cited_row = partial(Row, task="", task_hash="", provenance="cited")


def _build_mechanical_row(confusion: list[list[int]], parameters: int | None) -> Row:
    scores = ClassificationScores(confusion)
    return _build_cited_row(
        model="CNN",
        citation=MECHANICAL_CITATION,
        parameters=parameters,
        accuracy=scores.accuracy,
        balanced_accuracy=scores.balanced_accuracy,
        ranked=RankedMetric("balanced accuracy", False, scores.balanced_accuracy),
        errors=scores.errors,
        test_size=scores.size,
    )


def _build_metasurface_row(
    model: str,
    accuracy: float,
    qualifier: str | None = None,
    searched: bool = False,
    parameters: int | None = None,
) -> Row:
    return _build_cited_row(
        model=model,
        citation=METASURFACE_CITATION,
        accuracy=accuracy,
        qualifier=qualifier,
        searched=searched,
        parameters=parameters,
    )


# The model that a paper proposes comes first. Confusion matrices list class I, then class C.
_CITED_ROWS = {
    "m1": [_build_mechanical_row([[4896, 0], [0, 19]], None)],
    "m2-i": [_build_mechanical_row([[149_265, 29], [1, 685]], 72_402)],
    "m2-ii": [_build_mechanical_row([[105_361, 453], [750, 43_418]], 5_820_942)],
    "sutd-rdn": [
        _build_metasurface_row("DARTS with GAEA", 0.75, "over", searched=True, parameters=233_682),
        _build_metasurface_row("deep MLP, SqueezeNet1S, ResNets", 0.60, "under"),
        _build_metasurface_row("linear and logistic SVM", 0.55, "about"),
        _build_metasurface_row("random forest", 0.53, "about"),
        _build_metasurface_row("majority class", 0.5027),
    ],
    "mnist16": [
        _build_metasurface_row("DARTS with GAEA", 0.97, searched=True),
        _build_metasurface_row("Resnet34S", 0.985),
        _build_metasurface_row("random forest", 0.969),
        _build_metasurface_row("Resnet18S", 0.96),
        _build_metasurface_row("SqueezeNet1S", 0.955),
        _build_metasurface_row("linear and logistic SVM", 0.91),
    ],
}


def get_cited_rows(task: TaskSummary, variant: str) -> list[Row]:
    """Return the papers' results for `task`; none if its labels or grid differ from the paper's."""
    name = task.source.get("name", "")
    if task.provenance not in ("published", "exact") or "thresholds" in task.source:
        return []
    if task.target.kind != "classification":
        return []
    if name in ("m2-i", "m2-ii") and task.grid.shape != (5, 5):
        return []
    return [
        replace(row, task=task.name, task_variant=variant, task_hash=task.hash)
        for row in _CITED_ROWS.get(name, [])
    ]
