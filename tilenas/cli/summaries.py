"""Results other than records, as text."""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

from tilenas.core.probe_result import DecayFit
from tilenas.data import DataFile, DatasetSummary, TaskListing
from tilenas.probe import ProbedRun, ProbedRuns


@singledispatch
def print_summary(result: Any) -> None:
    """Print a command's result."""
    print(result)


@print_summary.register
def _print_task_listings(listings: list) -> None:
    def format_row(task: TaskListing) -> list[str]:
        return [task.task, task.provenance, task.design, f"{task.rows:,}", task.availability, task.question]

    _print_columns([["task", "provenance", "design", "rows", "data", "question"], *map(format_row, listings)])


@print_summary.register
def _print_dataset_summary(summary: DatasetSummary) -> None:
    print(f"{summary.task} ({summary.provenance}): {summary.design} designs")
    print(f"symmetries: {', '.join(summary.symmetries) or 'none'}\n")
    prior_rows = (
        [name, *(f"{prior:.2%}" for prior in priors.values())]
        for name, priors in summary.class_priors.items()
    )
    _print_columns(
        [["", *summary.sizes], ["rows", *(f"{size:,}" for size in summary.sizes.values())], *prior_rows]
    )
    print("", *summary.notes, f"picture: {summary.picture}", sep="\n")


@print_summary.register
def _print_data_file(file: DataFile) -> None:
    print(f"{file.path}: {file.rows:,} {file.provenance} rows", *file.notes, sep="\n")


@print_summary.register
def _print_probed_runs(probes: ProbedRuns) -> None:
    def format_alpha(fit: DecayFit) -> str:
        return "none" if fit.alpha is None else f"{fit.alpha:.4f} +- {fit.alpha_error:.4f}"

    def format_row(probe: ProbedRun) -> list[str]:
        exact, model = probe.result.exact, probe.result.model
        return [
            f"{probe.run.parent.name}/{probe.run.name}"
            + " (simulated)" * (probe.record.task.provenance == "simulated"),
            f"{probe.record.task.train_size:,}",
            f"{probe.record.parameters:,}",
            *map(format_alpha, (exact, model)),
            *(f"{fit.beta:.3g}" for fit in (exact, model)),
            f"{1 - model.walks / exact.walks:.2%}",
            f"{probe.result.neighbour_error:.2%}",
        ]

    fit_headings = ["true alpha", "its alpha", "true beta", "its beta", "starts missed", "neighbours wrong"]
    _print_columns([["run", "trained on", "parameters", *fit_headings], *map(format_row, probes.runs)])


def _print_columns(lines: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for format_row in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(format_row, widths, strict=True)).rstrip())
