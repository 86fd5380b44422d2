"""The sections of the report, and their rendering as HTML."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from tilenas import __version__
from tilenas.core.continuous import Regression
from tilenas.core.probe_result import ProbeResult
from tilenas.core.record import PROBE_FILE, Record
from tilenas.core.scores import ClassificationScores, MultiLabelScores
from tilenas.core.spectrum import Spectrum
from tilenas.drawing.network import genotype_svg
from tilenas.drawing.probe import draw_probe_figure
from tilenas.leaderboard import Row, build_rows
from tilenas.leaderboard.metrics import get_ranked_value
from tilenas.leaderboard.row import find_best_row
from tilenas.leaderboard.table import LEGEND, Table, build_tables, format_model_cell, sanitize_text
from tilenas.report.details import (
    draw_confusion_figure,
    draw_curves_figure,
    draw_mistakes_figure,
    draw_search_figure,
)
from tilenas.report.front import front_figure
from tilenas.report.predictions import (
    draw_example_spectra_figure,
    draw_label_scores_figure,
    draw_parity_figure,
)
from tilenas.report.style import render_svg
from tilenas.utils.progress import track_progress

_MAX_PROBES = 4


@dataclass(frozen=True)
class ReportFigure:
    """A figure on the page, and the name of its file."""

    file: str
    title: str
    caption: str
    svg: str

    @property
    def data_uri(self) -> str:
        """The SVG as a data URI. In an <img>, its styles and ids do not affect the page."""
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()

    @property
    def size(self) -> tuple[int, int]:
        """Width and height in CSS pixels."""
        sides = re.findall(r' (?:width|height)="([\d.]+)(pt)?"', self.svg)[:2]
        width, height = (round(float(length) * (4 / 3 if unit else 1)) for length, unit in sides)
        return width, height


@dataclass(frozen=True)
class Section:
    """One task: its table, its accuracy against size, and then figures about its best runs."""

    anchor: str
    table: Table
    figures: list[ReportFigure]


def build_sections(runs: Mapping[Path, Record]) -> list[Section]:
    """A section for each task among the runs."""
    probe_directories = {id(record): run for run, record in runs.items() if (run / PROBE_FILE).exists()}
    tables = build_tables(build_rows(runs.values()))
    sections = []
    with track_progress("drawing the report", len(tables)) as advance:
        for table in tables:
            sections.append(_build_section(table, probe_directories))
            advance(1)
    return sections


def _build_section(table: Table, probe_directories: Mapping[int, Path]) -> Section:
    first = table.rows[0]
    # A figure's file can be distributed separately, so its name states that the data is simulated.
    name = _slugify(first.task_label)[:60] + "-simulated" * (first.provenance == "simulated")
    anchor = f"{name}-{_slugify(first.task_hash)[:16]}".lstrip("-")
    figures = [
        ReportFigure(f"{anchor}-{subject}.svg", *rest)
        for subject, *rest in _draw_figures(table.rows, probe_directories)
    ]
    return Section(anchor, table, figures)


def render_page(name: str, sections: Sequence[Section]) -> str:
    """Render the HTML page."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tilenas", "report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("page.html")
    return page.render(name=sanitize_text(name), sections=sections, legend=LEGEND, version=__version__)


def _slugify(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))


def _find_best_runs(rows: Sequence[Row], kinds: Sequence[str]) -> list[tuple[Row, Record]]:
    """For each kind, the best row and its best seed, both by validation scores."""
    best = [row for kind in kinds if (row := find_best_row(rows, kind))]
    return [(row, max(row.records, key=_get_validation_score)) for row in best]


def _get_validation_score(record: Record) -> float:
    """Higher is better."""
    value = get_ranked_value(record.validation, record.task.target)
    return -value if isinstance(record.task.target, Regression) else value


def _format_run_name(row: Row, record: Record) -> str:
    return f"{format_model_cell(row)}, seed {record.seed}"


def _draw_figures(
    rows: Sequence[Row], probe_directories: Mapping[int, Path]
) -> Iterator[tuple[str, str, str, str]]:
    """Each figure's subject, title, caption and SVG."""
    yield (
        "front",
        ("Accuracy" if rows[0].mse is None else "Error") + " against parameters",
        "",
        render_svg(front_figure(rows)),
    )
    runs = _find_best_runs(rows, ["searched", "baseline"]) or _find_best_runs(rows, ["control"])
    for row, run in runs:
        if run.genotype:
            yield f"{row.kind}-network", "Network", _format_run_name(row, run), genotype_svg(run.genotype)
        if run.architecture_history:
            caption = (
                f"{_format_run_name(row, run)}. Each strip stacks one decision's probabilities: blue for "
                "the option that ends first, orange for the second. The network kept may be another "
                "candidate."
            )
            yield (
                f"{row.kind}-search",
                "Architecture weights",
                caption,
                render_svg(draw_search_figure(run)),
            )
    with_curves = [row for row in rows if row.records and all(run.curve for run in row.records)]
    if curves := _find_best_runs(with_curves, ["searched", "control", "baseline"]):
        yield "curves", "Learning curves", "", render_svg(draw_curves_figure(curves))
    yield from _draw_prediction_figures(runs)
    for number, (row, run) in enumerate(_find_best_probed_runs(rows, probe_directories)[:_MAX_PROBES], 1):
        svg = render_svg(draw_probe_figure(ProbeResult.load(probe_directories[id(run)])))
        yield f"probe-{number}", "Boundary probe", _format_run_name(row, run), svg


def _draw_prediction_figures(runs: Sequence[tuple[Row, Record]]) -> Iterator[tuple[str, str, str, str]]:
    """The figures of the test predictions that suit the kind of target, as in `_draw_figures`."""
    for row, run in runs:
        name, target, scores = _format_run_name(row, run), run.task.target, run.test
        if isinstance(scores, ClassificationScores):
            yield (
                f"{row.kind}-confusion",
                "Confusion matrix",
                name,
                render_svg(draw_confusion_figure(run, scores)),
            )
        elif isinstance(scores, MultiLabelScores):
            yield f"{row.kind}-labels", "F1 by label", name, render_svg(draw_label_scores_figure(run, scores))
        elif isinstance(target, Regression):
            caption = f"{name}; {len(run.predicted_values):,} test values"
            yield (
                f"{row.kind}-parity",
                "Predicted against true",
                caption,
                render_svg(draw_parity_figure(run, target)),
            )
        if isinstance(target, Spectrum):
            yield (
                f"{row.kind}-spectra",
                "Test spectra",
                name,
                render_svg(draw_example_spectra_figure(run, target)),
            )
    for row, run in [(row, run) for row, run in runs if run.mistakes][:1]:
        if isinstance(run.test, ClassificationScores):
            caption = f"{_format_run_name(row, run)}, from its {run.test.errors:,} test errors"
            yield "mistakes", "Misclassified designs", caption, render_svg(draw_mistakes_figure(run))


def _find_best_probed_runs(
    rows: Sequence[Row], probe_directories: Mapping[int, Path]
) -> list[tuple[Row, Record]]:
    """The best probed run of each model, best first."""
    runs = [(row, run) for row in rows for run in row.records if id(run) in probe_directories]
    best: dict[str, tuple[Row, Record]] = {}
    for row, run in sorted(runs, key=lambda pair: -_get_validation_score(pair[1])):
        best.setdefault(row.model, (row, run))
    return list(best.values())
