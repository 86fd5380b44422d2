"""One task's rows as text cells, which the terminal, Markdown, LaTeX and HTML renderers lay out."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilenas.leaderboard.columns import Column, build_metric_columns
from tilenas.leaderboard.row import Row, get_version, group_by_task

STILL_IMPROVING = "*"
STILL_IMPROVING_NOTE = f"{STILL_IMPROVING} Still improving when its budget ended."
LEGEND = (
    "Scores are on the test split: means over seeds, ± their standard deviation. The 95% interval covers "
    "the draw of the test designs, not the seeds. Compute is the multiply-adds spent on search and training."
)
_PROVENANCE_LABELS = {
    "exact": "exact labels",
    "published": "published data",
    "simulated": "simulated data",
    "user": "your data",
}


@dataclass(frozen=True)
class Table:
    """One task's name, score and cost columns. Empty columns are omitted."""

    title: str
    subtitle: str
    rows: list[Row]
    names: list[Column]
    scores: list[Column]
    costs: list[Column]
    notes: list[str]

    @property
    def columns(self) -> list[Column]:
        """All columns, in display order."""
        return [*self.names, *self.scores, *self.costs]


def build_tables(rows: Iterable[Row]) -> list[Table]:
    """One table for each task."""
    return [_build_table(task_rows) for task_rows in group_by_task(rows)]


def sanitize_text(text: str) -> str:
    """Replace line breaks, control characters and characters that XML forbids with spaces."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]", " ", text)


def format_task_title(row: Row) -> str:
    """Format the task's name and provenance."""
    return sanitize_text(f"{row.task_label}: {_PROVENANCE_LABELS.get(row.provenance, row.provenance)}")


def format_model_cell(row: Row) -> str:
    """Format the model's name, with the markers for cited and still improving."""
    name = f"paper: {row.model_label}" if row.citation else sanitize_text(row.model_label)
    return name + STILL_IMPROVING * row.still_improving


def choose_decimals(rows: Iterable[Row]) -> int:
    """Return the fewest decimals, at least 4, at which no score below 1 rounds to 1."""
    scores = [score for row in rows for score in (row.accuracy, row.balanced_accuracy) if score and score < 1]
    digits = 4
    while round(max(scores, default=0), digits) == 1:
        digits += 1
    return digits


def format_balanced_accuracy(row: Row, digits: int) -> str:
    """Format the balanced accuracy, with its standard deviation if there are several seeds."""
    deviation = "" if row.balanced_accuracy_sd is None else f" ± {row.balanced_accuracy_sd:.{digits}f}"
    return _format_fixed(row.balanced_accuracy, digits) + deviation


def format_accuracy(row: Row, digits: int) -> str:
    """Format the accuracy. A cited value keeps the precision of its paper."""
    if row.errors is None:
        return f"{row.qualifier or ''} {_format_fixed(row.accuracy, digits).rstrip('0'):0<4}".strip()
    return _format_fixed(row.accuracy, digits)


def format_count(value: float | None) -> str:
    """A count, or a small mean of counts with one decimal."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}".removesuffix(".0")


def _format_fixed(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def _format_with_unit(value: float | None, units: Sequence[tuple[float, str]]) -> str:
    """Three significant digits, in the largest of the ascending units that the value reaches."""
    if value is None:
        return ""
    size, unit = next((each for each in reversed(units) if value >= 0.9995 * each[0]), units[0])
    return f"{float(f'{value / size:.3g}'):g} {unit}".strip()


def _format_operation_count(value: float | None) -> str:
    return _format_with_unit(value, [(1000**power, unit) for power, unit in enumerate(["", *"kMGTPE"])])


def _format_duration(seconds: float | None) -> str:
    return _format_with_unit(
        seconds, [(1e-9, "ns"), (1e-6, "µs"), (1e-3, "ms"), (1, "s"), (60, "min"), (3600, "h")]
    )


def _build_table(rows: list[Row]) -> Table:
    digits = choose_decimals(rows)
    measured = [row for row in rows if not row.citation]
    budgets = {row.budget for row in measured}

    def build_column(heading: str, key: str, cells: Iterable[str], numeric: bool = True) -> Column:
        return Column(heading, list(cells), [getattr(row, key) for row in rows], numeric)

    def format_interval(row: Row) -> str:
        bounds = (row.balanced_accuracy_low, row.balanced_accuracy_high)
        return "-".join(_format_fixed(bound, digits) for bound in bounds if bound is not None)

    names = [
        build_column("#", "rank", (format_count(row.rank) for row in rows)),
        build_column("model", "model_label", map(format_model_cell, rows), numeric=False),
    ]
    scores = [build_column("seeds", "seeds", (format_count(row.seeds or None) for row in rows))]
    if rows[0].mse is not None or rows[0].macro_f1 is not None:
        scores += [replace(each, heading=sanitize_text(each.heading)) for each in build_metric_columns(rows)]
    else:
        scores += [
            build_column(
                "balanced accuracy",
                "balanced_accuracy",
                (format_balanced_accuracy(row, digits) for row in rows),
            ),
            build_column("95% interval", "balanced_accuracy_low", map(format_interval, rows)),
            build_column("accuracy", "accuracy", (format_accuracy(row, digits) for row in rows)),
            build_column("errors", "errors", (format_count(row.errors) for row in rows)),
            build_column(
                "fold mean", "cross_validation", (_format_fixed(row.cross_validation, digits) for row in rows)
            ),
        ]
    costs = [
        build_column("parameters", "parameters", (format_count(row.parameters) for row in rows)),
        build_column(
            "multiply-adds", "multiply_adds", (_format_operation_count(row.multiply_adds) for row in rows)
        ),
        build_column("compute", "compute", (_format_operation_count(row.compute) for row in rows)),
        build_column("wall time", "seconds", (_format_duration(row.seconds) for row in rows)),
        build_column(
            "predict time", "predict_seconds", (_format_duration(row.predict_seconds) for row in rows)
        ),
        build_column("epochs", "epochs", (format_count(row.epochs) for row in rows)),
    ]
    if len(budgets) > 1:
        costs.append(
            build_column("budget", "budget", (sanitize_text(row.budget or "") for row in rows), numeric=False)
        )
    first = (measured or rows)[0]
    return Table(
        format_task_title(first),
        _format_subtitle(first, len(budgets) == 1),
        rows,
        names,
        [each for each in scores if any(each.cells)],
        [each for each in costs if any(each.cells)],
        [sanitize_text(note) for note in _format_notes(rows)],
    )


def _format_subtitle(row: Row, one_budget: bool) -> str:
    if not row.records:
        return ""
    task = row.records[0].task
    budget = f"; {row.budget} budget" if one_budget else ""
    quantity = f"; predicting {row.quantity}" * (row.target != "classification")
    sizes = f"{task.train_size:,} to train, {row.test_size:,} to test"
    return sanitize_text(f"{task.grid.rows}x{task.grid.columns} designs, {sizes}{budget}{quantity}")


def _group_models_by_field(rows: Sequence[Row], key: str, default: object) -> Iterator[tuple[Any, str]]:
    """Yield each value of the field `key` other than `default`, with the models that have it."""
    for value in sorted({getattr(row, key) for row in rows} - {default}):
        yield value, ", ".join(row.model_label for row in rows if getattr(row, key) == value)


def _format_notes(rows: Sequence[Row]) -> list[str]:
    notes = [STILL_IMPROVING_NOTE] if any(row.still_improving for row in rows) else []
    for changes, models in _group_models_by_field(rows, "budget_changes", default=()):
        notes.append(f"With a changed budget ({', '.join(changes)}): {models}.")
    for views, models in _group_models_by_field(rows, "views", default=1):
        notes.append(f"Pooling {views} symmetric views of a design: {models}.")
    for targets, models in _group_models_by_field(rows, "extra_targets", default=()):
        notes.append(f"Learning extra targets ({', '.join(targets)}): {models}.")
    for row in rows:
        excluded_count = row.records[0].excluded_rows if row.records else 0
        if excluded_count is None:
            notes.append(f"Overlap with its training rows could not be checked: {row.model_label}.")
        elif excluded_count:
            notes.append(
                f"Without {excluded_count:,} rows that it was trained or tuned on: {row.model_label}."
            )
        if row.records and row.records[0].ancestors:
            tasks = ", then ".join(ancestor.task for ancestor in reversed(row.records[0].ancestors))
            notes.append(
                f"Started from weights trained on {tasks}, whose cost is included: {row.model_label}."
            )
    for row in {row.citation: row for row in rows if row.citation}.values():
        designs = f"{row.test_size:,} test designs" if row.test_size else "test designs"
        notes.append(f"The paper is {row.citation}, on its own {designs}; not ranked.")
    return notes + _format_version_notes(rows) + _format_hardware_notes([row for row in rows if row.hardware])


def _format_version_notes(rows: Sequence[Row]) -> list[str]:
    """The models of each tilenas version, if the table has rows of more than one."""
    models: dict[str, list[str]] = {}
    for row in rows:
        if row.records:
            models.setdefault(get_version(row.records[0]), []).append(row.model_label)
    if len(models) < 2:
        return []
    return [f"Run with tilenas {version}: {', '.join(models[version])}." for version in sorted(models)]


def _format_hardware_notes(rows: Sequence[Row]) -> list[str]:
    """The hardware on which most rows were timed, and then the rows that were timed elsewhere."""
    notes = []
    for index, (name, _) in enumerate(Counter(row.hardware[0] for row in rows).most_common()):
        models = ", ".join(row.model_label for row in rows if row.hardware[0] == name)
        notes.append(f"Timed on {name} instead: {models}." if index else f"Times on {name}.")
    return notes
