"""The record of one finished run. Every table and figure is made from records."""

import gc
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tilenas.core.categorical import Categorical
from tilenas.core.continuous import Continuous
from tilenas.core.formats import Document, from_builtins, read_json, to_builtins, write_json
from tilenas.core.genotype import Genotype
from tilenas.core.grid import Grid
from tilenas.core.history import Candidate, CurvePoint, Example, PredictedValue, SearchSnapshot
from tilenas.core.multilabel import MultiLabel
from tilenas.core.scores import Scores
from tilenas.core.spectrum import Spectrum
from tilenas.core.target import Decoder, Target
from tilenas.utils.errors import InputError

RECORD_FILE = "record.json"
GENOTYPE_FILE = "genotype.json"
FITTED_KEYS_FILE = "fitted_keys.npz"
PROBE_FILE = "probe.json"
PROBE_PICTURE = "probe.svg"
CURVES_DIRECTORY = "tensorboard"

TARGET_TYPES: dict[str, type[Target]] = {
    each.kind: each for each in (Categorical, Continuous, Spectrum, MultiLabel)
}


@dataclass(frozen=True)
class TaskSummary:
    """What a run keeps of its task.

    Attributes:
        source: The recipe from which `load_task` rebuilds the task.
        working_directory: The directory that paths in `source` are relative to; None for a built-in task.
    """

    name: str
    hash: str
    provenance: str
    target: Target
    grid: Grid
    train_size: int
    source: dict[str, Any]
    working_directory: str | None = None

    @property
    def classes(self) -> list[str]:
        """The names of the target's outputs."""
        return list(self.target.output_names)


@dataclass(frozen=True)
class Ancestor:
    """A run whose weights another started from, directly or not."""

    model: str
    task: str
    task_hash: str
    grid: Grid


@dataclass(frozen=True)
class Record:
    """One model, trained once on one task.

    Attributes:
        model: Its name in tables, such as "lattice/gaea", "darts/random" or "forest".
        searched: Whether a search other than the random control found the architecture.
        settings: All that shaped the run apart from task and seed; equal settings make one table row.
        decoder: The calibration and decision rule that were fitted on the validation split.
        parameters: Trained numbers that a prediction needs; for trees, two a split and one a leaf value.
        multiply_adds: For one prediction, all views included; None for trees.
        compute: Multiply-adds spent on search, selection, tuning and training; None for scikit-learn.
        search_compute: The part of it that went into search and selection.
        seconds: Wall time of all that.
        predict_seconds: Wall time per design, in large batches.
        excluded_rows: In an evaluation, the rows left out as seen in training; None if that is unknown.
        epochs: Rows seen in the final training, divided by the rows of the training split.
        still_improving: The budget ended before the validation loss reached a plateau.
        extra_targets: The auxiliary targets that the model also learned.
        views: How many symmetric copies of a design each prediction pools.
        tuned: The hyperparameters that were chosen on validation rows.
        curve: The final training's validation checks.
        candidates: Best first.
        mistakes: The test rows that `Target.select_examples` chose.
        predicted_values: A sample of a regression's test predictions.
        folds: With cross-validation, the scores on each held-out fold.
        ancestors: With `--init`, the run that it started from, and then that run's ancestors.
    """

    task: TaskSummary
    model: str
    searched: bool
    budget: str
    seed: int
    settings: dict[str, Any]
    validation: Scores
    test: Scores
    decoder: Decoder
    parameters: int
    multiply_adds: int | None
    compute: int | None
    seconds: float
    predict_seconds: float
    hardware: str
    versions: dict[str, str]
    search_compute: int = 0
    excluded_rows: int | None = 0
    epochs: float | None = None
    still_improving: bool = False
    extra_targets: list[str] = field(default_factory=list)
    views: int = 1
    tuned: Document = field(default_factory=dict)
    genotype: Genotype | None = None
    curve: list[CurvePoint] = field(default_factory=list)
    architecture_history: list[SearchSnapshot] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    mistakes: list[Example] = field(default_factory=list)
    predicted_values: list[PredictedValue] = field(default_factory=list)
    folds: list[Scores] = field(default_factory=list)
    ancestors: list[Ancestor] = field(default_factory=list)

    @property
    def lineage_grids(self) -> list[Grid]:
        """The grid of this run, and then those of its ancestors."""
        return [self.task.grid, *(ancestor.grid for ancestor in self.ancestors)]

    @property
    def threshold(self) -> float | None:
        """For two classes, the second's probability above which it is predicted."""
        return self.decoder.threshold

    def save(self, run_directory: Path) -> None:
        """Write the record, which marks the run as finished."""
        document, target = to_builtins(self), self.task.target
        document["task"] |= {"target": target.kind, **to_builtins(target)}
        _rename_score_keys(document, _get_stored_score_keys(type(target)))
        write_json(run_directory / RECORD_FILE, "record", document | {"threshold": self.threshold})

    @classmethod
    def load(cls, run_directory: str | Path) -> Self:
        """The record of the run in `run_directory`."""
        path = Path(run_directory) / RECORD_FILE
        document = read_json(path, "record")
        try:
            target_type = TARGET_TYPES[document["task"]["target"]]
            stored_keys = _get_stored_score_keys(target_type)
            _rename_score_keys(document, {stored: name for name, stored in stored_keys.items()})
            document["task"] |= {"target": document["task"].copy()}
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a complete record: {error}") from error
        concrete_types: dict[type, type] = {
            Target: target_type,
            Decoder: target_type.decoder_type,
            Scores: target_type.scores_type,
        }

        def build_concrete(abstract_type: type, value: object) -> object:
            return from_builtins(value, concrete_types[abstract_type], str(path))

        return from_builtins(document, cls, str(path), build_concrete)


def _get_stored_score_keys(target_type: type[Target]) -> dict[str, str]:
    """In the file, the fields of `ValidationScores` carry the names of the target's metric and loss."""
    return {
        "validation_metric": f"validation_{target_type.metric_name}",
        "validation_loss": f"validation_{target_type.loss_name}",
    }


def _rename_score_keys(document: Document, new_keys: dict[str, str]) -> None:
    for name in ("curve", "candidates"):
        entries = document.get(name, [])
        document[name] = [{new_keys.get(key, key): value for key, value in each.items()} for each in entries]


def load_records(directory: str | Path) -> dict[Path, Record]:
    """Every finished run in or below `directory`, by its run directory."""
    paths, gc_was_enabled = sorted(Path(directory).rglob(RECORD_FILE)), gc.isenabled()
    gc.disable()  # a search's history is thousands of small lists, which it would scan repeatedly
    try:
        records = {path.parent: Record.load(path.parent) for path in paths}
    finally:
        if gc_was_enabled:
            gc.enable()
    if not records:
        raise InputError(f"no finished run in {directory}")
    return records


def has_model_file(run_directory: Path) -> bool:
    """False for an evaluation, and for a run that was published without its weights."""
    other_files = {RECORD_FILE, GENOTYPE_FILE, FITTED_KEYS_FILE, PROBE_FILE, PROBE_PICTURE, CURVES_DIRECTORY}
    return any(path.name not in other_files for path in run_directory.glob("[!.]*"))


def find_run(directory: str | Path) -> Path:
    """The only run in or below `directory`, or else the only searched one."""
    records = load_records(directory)
    runs = [run for run, record in records.items() if record.searched] or list(records)
    if len(runs) > 1:
        listed = ", ".join(map(str, runs[:4])) + (", ..." if len(runs) > 4 else "")
        raise InputError(f"{directory} holds {len(runs)} runs; name one: {listed}")
    return runs[0]
