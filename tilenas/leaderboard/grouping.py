"""From records to ranked rows."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TypeVar

from tilenas.core.budget import BUDGETS
from tilenas.core.formats import to_builtins
from tilenas.core.record import Record, TaskSummary
from tilenas.leaderboard.cited import get_cited_rows
from tilenas.leaderboard.metrics import add_metrics, compute_optional_mean
from tilenas.leaderboard.row import Row, get_version
from tilenas.leaderboard.variants import (
    compute_digest,
    disambiguate_labels,
    format_changed_settings,
    format_differing_settings,
    join_labels,
    to_canonical_json,
)

T = TypeVar("T")


def build_rows(records: Iterable[Record]) -> list[Row]:
    """For each task, the measured rows from best to worst, followed by the cited rows."""
    ordered = sorted(records, key=lambda run: (run.task.name, run.task.grid.shape, -run.task.train_size))
    tasks = _group_by(ordered, lambda run: run.task.hash)
    variants = _label_task_variants([runs[0].task for runs in tasks])
    rows = []
    for runs in tasks:
        task = runs[0].task
        measured = [
            _build_row(seed_runs, task, variants[task.hash], variant)
            for same_name_group in _group_by(runs, lambda run: run.model)
            for variant, seed_runs in _group_model_variants(same_name_group)
        ]
        rows += _rank_rows(measured) + get_cited_rows(task, variants[task.hash])
    return rows


def _group_by(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _label_task_variants(tasks: Sequence[TaskSummary]) -> dict[str, str]:
    variants: dict[str, str] = {}
    for same_name_group in _group_by(tasks, lambda task: task.name):
        hashes = [task.hash for task in same_name_group]
        labels = disambiguate_labels(
            format_differing_settings([task.source for task in same_name_group]), hashes
        )
        variants |= zip(hashes, labels, strict=True)
    return variants


def _group_model_variants(same_name_group: Sequence[Record]) -> list[tuple[str, list[Record]]]:
    """The runs of one model name in groups of equal settings and tilenas version, each with its label."""
    budgets = _group_by(same_name_group, lambda run: run.budget)
    variants = []
    # A budget's name implies all its settings, so these are compared only within one budget.
    for runs in budgets:
        groups = _group_by(runs, lambda run: to_canonical_json(run.settings))
        settings = [group[0].settings for group in groups]
        labels = disambiguate_labels(
            format_differing_settings(settings), [compute_digest(each) for each in settings]
        )
        budget = runs[0].budget if len(budgets) > 1 else ""
        for label, group in zip(labels, groups, strict=True):
            version_groups = _group_by(group, get_version)
            for seed_runs in version_groups:
                version = f"tilenas {get_version(seed_runs[0])}" if len(version_groups) > 1 else ""
                variants.append((join_labels(budget, label, version), seed_runs))
    return variants


def _round_optional(value: float | None) -> int | None:
    return None if value is None else round(value)


def _build_row(group: Sequence[Record], task: TaskSummary, task_variant: str, model_variant: str) -> Row:
    # Duplicate runs of one seed, such as copies in another directory, count once.
    runs = sorted((copies[0] for copies in _group_by(group, lambda run: run.seed)), key=lambda run: run.seed)
    # A mean over a CPU's times and a GPU's would describe neither.
    by_hardware = _group_by(runs, lambda run: run.hardware)
    timed_runs = by_hardware[0]
    budget_defaults = to_builtins(BUDGETS[runs[0].budget]) if runs[0].budget in BUDGETS else {}
    row = Row(
        task=task.name,
        task_variant=task_variant,
        task_hash=task.hash,
        provenance=task.provenance,
        model=runs[0].model,
        model_variant=model_variant,
        searched=runs[0].searched,
        budget=runs[0].budget,
        seeds=len(runs),
        parameters=_round_optional(compute_optional_mean(run.parameters for run in runs)),
        multiply_adds=_round_optional(compute_optional_mean(run.multiply_adds for run in runs)),
        compute=_round_optional(compute_optional_mean(run.compute for run in runs)),
        seconds=fmean(run.seconds for run in timed_runs),
        predict_seconds=fmean(run.predict_seconds for run in timed_runs),
        epochs=compute_optional_mean(run.epochs for run in runs),
        still_improving=any(run.still_improving for run in runs),
        views=max(run.views for run in runs),
        extra_targets=tuple(sorted({name for run in runs for name in run.extra_targets})),
        hardware=tuple(each[0].hardware for each in by_hardware),
        budget_changes=format_changed_settings(runs[0].settings.get("budget", {}), budget_defaults),
        records=tuple(runs),
    )
    return add_metrics(row, runs)


def _rank_rows(rows: Sequence[Row]) -> list[Row]:
    """Sort and rank `rows`. Equal scores get equal ranks, and the smaller model is listed first."""
    # Rounded, since means over different numbers of seeds can differ in the last bit.
    errors = [float(f"{row.error:.10g}") for row in rows]
    ranked = [
        replace(row, rank=1 + sum(other < error for other in errors))
        for row, error in zip(rows, errors, strict=True)
    ]
    return sorted(ranked, key=lambda row: (row.rank, row.parameters, row.model_label))
