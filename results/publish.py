"""Regenerate the published tables and the headline figure from the records: python results/publish.py"""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from tilenas.core.record import Record, load_records
from tilenas.leaderboard import Row, build_rows, group_by_task, render
from tilenas.leaderboard.formats import escape_markdown
from tilenas.leaderboard.row import find_best_row
from tilenas.leaderboard.table import (
    STILL_IMPROVING_NOTE,
    choose_decimals,
    format_balanced_accuracy,
    format_count,
    format_model_cell,
    format_task_title,
)
from tilenas.report.front import front_figure
from tilenas.report.style import render_svg
from tilenas.utils.errors import InputError
from tilenas.utils.files import atomic_write_path

HEADLINE_TASKS = {"m2-i": (5, 5), "m2-ii": (5, 5), "sim-rdn": (16, 16)}
BUDGETS = ["smoke", "quick", "standard", "paper"]
HEADLINE_NOTE = (
    "Balanced accuracy on the test split, ± the standard deviation over seeds. "
    '"Best" is chosen on validation scores. The paper\'s figures are cited, on its own test designs.'
)


def load_studies(results: Path) -> dict[str, list[Record]]:
    """Load the records by their subdirectory of studies/; the main results have the key ""."""
    records: dict[str, list[Record]] = {"": []}
    for run, record in load_records(results).items():
        parts = run.relative_to(results).parts
        records.setdefault(parts[1] if parts[0] == "studies" else "", []).append(record)
    return records


def select_headline_rows(records: Sequence[Record]) -> list[Row]:
    """Each headline task at the largest budget at which it was searched.

    A baseline that had a still larger budget on the same data is included. Of a model's variants, only
    the one with the best validation score is included.
    """

    def get_budget_index(record: Record) -> int:
        return BUDGETS.index(record.budget) if record.budget in BUDGETS else -1

    rows = []
    for name, shape in HEADLINE_TASKS.items():
        runs = [run for run in records if (run.task.source.get("name"), run.task.grid.shape) == (name, shape)]
        if runs:
            reference_run = max(
                runs, key=lambda run: (run.searched, get_budget_index(run), run.task.train_size)
            )
            task_rows = build_rows(
                run
                for run in runs
                if run.task.hash == reference_run.task.hash
                and get_budget_index(run) >= get_budget_index(reference_run)
            )
            kinds = {row.model: row.kind for row in task_rows if row.records}
            best = [
                find_best_row((row for row in task_rows if row.model == model), kinds[model])
                for model in kinds
            ]
            rows += build_rows(run for row in best if row for run in row.records)
    if not rows:
        raise InputError(f"no record of a headline task ({', '.join(HEADLINE_TASKS)})")
    return rows


def render_headline_table(rows: Sequence[Row]) -> str:
    """Render a Markdown table with one row for each task."""
    lines = ["| task | paper | best searched | random search | best baseline |", "|---|---|---|---|---|"]
    note = HEADLINE_NOTE
    for task_rows in group_by_task(rows):
        paper = next((row for row in task_rows if row.citation), None)
        best = [find_best_row(task_rows, kind) for kind in ("searched", "control", "baseline")]
        if any(row and row.still_improving for row in best):
            note = f"{HEADLINE_NOTE} {STILL_IMPROVING_NOTE}"
        budgets = ", ".join(dict.fromkeys(str(row.budget) for row in best if row))
        changed = ", changed" * any(row.budget_changes for row in best if row)
        cells = [[*format_task_title(task_rows[0]).rsplit(": ", 1), f"{budgets} budget{changed}"]]
        cells += [
            _format_headline_cell(row, choose_decimals(task_rows)) if row else [] for row in (paper, *best)
        ]
        lines.append(f"| {' | '.join('<br>'.join(map(escape_markdown, cell)) for cell in cells)} |")
    return "\n".join([*lines, "", escape_markdown(note), ""])


def _format_headline_cell(row: Row, digits: int) -> list[str]:
    seeds = f"{row.seeds} seed" + "s" * (row.seeds > 1)
    return [
        format_balanced_accuracy(row, digits),
        f"{format_count(row.errors)} error" + "s" * (row.errors != 1) + f" in {format_count(row.test_size)}",
        f"{format_count(row.parameters)} parameters",
        row.model if row.citation else f"{format_model_cell(row)}, {seeds}",
    ]


def replace_block(path: Path, marker: str, block: str) -> str:
    """The file's text, with `block` between <!-- marker --> and <!-- /marker -->."""
    opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    text, match_count = re.subn(
        f"{opening}.*?{closing}",
        lambda _: f"{opening}\n\n{block}\n{closing}",
        path.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    if match_count != 1:
        raise InputError(f"{path} must hold {opening} and then {closing}, once")
    return text


def render_tables(root: Path) -> dict[Path, str]:
    """Return the expected text of each file that contains a table."""
    results = root / "results"
    records = load_studies(results)
    rows = {name: build_rows(runs) for name, runs in records.items()}
    markdown = "\n".join(
        f"## Study: {escape_markdown(name)}\n\n" * bool(name) + render(each, "md")
        for name, each in rows.items()
    )
    headline = render_headline_table(select_headline_rows(records[""]))
    return {
        root / "README.md": replace_block(root / "README.md", "headline", headline),
        results / "README.md": replace_block(results / "README.md", "leaderboard", markdown),
        results / "leaderboard.csv": render(
            build_rows(run for runs in records.values() for run in runs), "csv"
        ),
        results / "leaderboard.tex": render(rows[""], "tex"),
    }


def find_outdated_files(root: Path) -> list[Path]:
    """The files whose tables differ from the records."""
    return [
        path
        for path, text in render_tables(root).items()
        if not path.exists() or path.read_text(encoding="utf-8") != text
    ]


def publish_results(root: Path) -> list[Path]:
    """Write the tables and the figure, and return their paths."""
    files = render_tables(root)
    figure = front_figure(select_headline_rows(load_studies(root / "results")[""]), panel_width=4.1)
    files[root / "results" / "headline.svg"] = render_svg(figure)
    for path, text in files.items():
        with atomic_write_path(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    return list(files)


if __name__ == "__main__":
    try:
        print(*publish_results(Path(__file__).resolve().parent.parent), sep="\n")
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
