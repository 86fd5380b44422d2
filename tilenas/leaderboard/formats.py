"""Rows as Markdown, CSV, LaTeX or JSON, with user-supplied names escaped."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from tilenas.leaderboard.columns import Column
from tilenas.leaderboard.row import FIELDS, Row
from tilenas.leaderboard.table import LEGEND, build_tables, sanitize_text
from tilenas.utils.errors import InputError
from tilenas.utils.text import escape_spreadsheet_text

Format = Literal["md", "csv", "tex", "json"]

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "²": r"\textsuperscript{2}",
        "µ": r"$\mu$",
    }
)


def render(rows: Iterable[Row], format: Format | str) -> str:
    """Render `rows` in `format`, with a trailing newline."""
    writers = {"md": _render_markdown, "csv": _render_csv, "tex": _render_latex, "json": _render_json}
    if format not in writers:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(writers)}")
    return writers[format](list(rows))


def escape_markdown(text: str) -> str:
    """Escape Markdown's special characters in `text`."""
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", sanitize_text(text))


def render_markdown_table(columns: Sequence[Column]) -> str:
    """Render a pipe table, without a trailing newline."""
    lines = [
        [escape_markdown(column.heading) for column in columns],
        ["--:" if column.numeric else "---" for column in columns],
        *zip(*(map(escape_markdown, column.cells) for column in columns), strict=True),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _render_markdown(rows: list[Row]) -> str:
    blocks = []
    for table in build_tables(rows):
        blocks += [f"### {escape_markdown(table.title)}", escape_markdown(table.subtitle)]
        blocks += [render_markdown_table(table.columns), escape_markdown(" ".join(table.notes))]
    return "\n\n".join([*blocks, LEGEND]) + "\n"


def _render_latex(rows: list[Row]) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for table in build_tables(rows):
        caption = f"{table.title}. {table.subtitle}.".translate(_LATEX_ESCAPES)
        lines += [
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{caption}}}",
        ]
        # Side by side, the scores and the costs would not fit a page.
        for columns in (table.scores, table.costs):
            lines += [*_render_tabular([*table.names, *columns]), r"\par\medskip"]
        lines += [" ".join([*table.notes, LEGEND]).translate(_LATEX_ESCAPES), r"\end{table}", ""]
    return "\n".join(lines)


def _render_tabular(columns: Sequence[Column]) -> list[str]:
    cells = [[column.heading, *column.cells] for column in columns]
    heading, *body = (
        " & ".join(cell.translate(_LATEX_ESCAPES) for cell in line) + r" \\"
        for line in zip(*cells, strict=True)
    )
    alignment = "".join("r" if column.numeric else "l" for column in columns)
    opening = rf"\begin{{tabular}}{{{alignment}}}"
    return [opening, r"\toprule", heading, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]


def _render_csv(rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(FIELDS)
    writer.writerows(map(_format_csv_cell, row.to_dict().values()) for row in rows)
    return text.getvalue()


def _format_csv_cell(value: Any) -> Any:
    if isinstance(value, tuple):
        value = "; ".join(value)
    if isinstance(value, str):
        return escape_spreadsheet_text(sanitize_text(value))
    # Ten digits keep the file the same on every platform.
    return f"{value:.10g}" if isinstance(value, float) else value


def _render_json(rows: list[Row]) -> str:
    return json.dumps([row.to_dict() for row in rows], indent=1) + "\n"
