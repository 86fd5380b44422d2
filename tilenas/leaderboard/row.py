"""One row of a leaderboard."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from tilenas.core.record import Record


@dataclass(frozen=True)
class RankedMetric:
    """The metric that ranks a task's rows, with its mean, spread and interval on the test split.

    Attributes:
        is_error: Whether lower is better. If not, it runs from 0 to 1.
    """

    name: str
    is_error: bool
    value: float
    standard_deviation: float | None = None
    interval: tuple[float, float] | None = None
    validation: float = 0.0

    def to_error(self, value: float) -> float:
        """A value of this metric, on the scale on which 0 is perfect."""
        return value if self.is_error else 1 - value

    @property
    def error(self) -> float:
        return self.to_error(self.value)


@dataclass(frozen=True, kw_only=True)
class Row:
    """Means over the seeds of one model on one task, or a cited result. None means unknown.

    Attributes:
        task_variant: The settings that distinguish this task from others of the same name.
        provenance: That of the task's data, or "cited" for a cited result.
        rank: By `ranked` on the test split, within the task. A cited result has none.
        model_variant: The settings that distinguish this model from others of the same name.
        seeds: The number of seeds; 0 for a cited result.
        balanced_accuracy_sd: The sample standard deviation over seeds.
        balanced_accuracy_low: With `balanced_accuracy_high`, a 95% interval over test split sampling.
        cross_validation: The mean of the ranked metric on held-out folds.
        still_improving: True if that holds for any seed.
        qualifier: "about", "over" or "under", where a paper gives no exact accuracy.
        budget_changes: The limits in which the runs differ from the budget that they name.
        target: The kind of target, and `quantity` its description.
        mse: In the user's units, like `mae`; `unit` is theirs if all outputs have the same.
        ranked: None for a cited result without a balanced accuracy.
        records: The aggregated runs, one for each seed.
    """

    task: str
    task_variant: str = ""
    task_hash: str
    provenance: str
    rank: int | None = None
    model: str
    model_variant: str = ""
    searched: bool = False
    budget: str | None = None
    seeds: int = 0
    balanced_accuracy: float | None = None
    balanced_accuracy_sd: float | None = None
    balanced_accuracy_low: float | None = None
    balanced_accuracy_high: float | None = None
    accuracy: float | None = None
    accuracy_sd: float | None = None
    errors: float | None = None
    test_size: int | None = None
    validation_balanced_accuracy: float | None = None
    cross_validation: float | None = None
    parameters: int | None = None
    multiply_adds: int | None = None
    compute: int | None = None
    seconds: float | None = None
    predict_seconds: float | None = None
    epochs: float | None = None
    still_improving: bool = False
    views: int = 1
    extra_targets: tuple[str, ...] = ()
    hardware: tuple[str, ...] = ()
    citation: str | None = None
    qualifier: str | None = None
    budget_changes: tuple[str, ...] = ()
    target: str = "classification"
    quantity: str = ""
    unit: str = ""
    mse: float | None = None
    mse_sd: float | None = None
    mse_low: float | None = None
    mse_high: float | None = None
    standardized_mse: float | None = None
    mae: float | None = None
    mae_low: float | None = None
    mae_high: float | None = None
    r2: float | None = None
    r2_low: float | None = None
    r2_high: float | None = None
    interval_coverage: float | None = None
    peak_accuracy: float | None = None
    macro_f1: float | None = None
    macro_f1_sd: float | None = None
    macro_f1_low: float | None = None
    macro_f1_high: float | None = None
    ranked: RankedMetric | None = None
    records: tuple[Record, ...] = field(default=(), repr=False)

    @property
    def task_label(self) -> str:
        """The task's name in tables."""
        return f"{self.task} ({self.task_variant})" if self.task_variant else self.task

    @property
    def model_label(self) -> str:
        """The model's name in tables."""
        return f"{self.model} ({self.model_variant})" if self.model_variant else self.model

    @property
    def kind(self) -> str:
        """One of "searched", "control" (random search), "baseline" and "cited"."""
        if self.citation:
            return "cited"
        if self.searched:
            return "searched"
        return "control" if "/random" in self.model else "baseline"

    @property
    def error(self) -> float:
        """The ranked metric on the test split, on the scale on which 0 is perfect."""
        return self.ranked.error if self.ranked else 1.0

    @property
    def validation_error(self) -> float:
        """Likewise on the validation split."""
        return self.ranked.to_error(self.ranked.validation) if self.ranked else 1.0

    def to_dict(self) -> dict[str, Any]:
        """Return the fields for JSON and CSV output."""
        return {name: getattr(self, name) for name in FIELDS}


FIELDS = tuple(each.name for each in fields(Row) if each.name not in ("ranked", "records"))


def get_version(record: Record) -> str:
    """The version of tilenas that wrote `record`."""
    return record.versions.get("tilenas", "unknown")


def group_by_task(rows: Iterable[Row]) -> list[list[Row]]:
    """The rows of each task hash, in the order given."""
    tasks: dict[str, list[Row]] = {}
    for row in rows:
        tasks.setdefault(row.task_hash, []).append(row)
    return list(tasks.values())


def find_best_row(rows: Iterable[Row], kind: str) -> Row | None:
    """Return the row of `kind` with the best validation score; test scores are not used."""
    return max(
        (row for row in rows if row.kind == kind),
        key=lambda row: (-row.validation_error, row.seeds, -(row.parameters or 0)),
        default=None,
    )
