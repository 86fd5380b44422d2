import csv
import html
import io
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt
from record_factories import MARKUP, make_record, make_scores, make_task_summary, save_records
from rich.console import Console

from tilenas.core.budget import get_budget
from tilenas.core.scores import ClassificationScores
from tilenas.experiment.plans import plan_model
from tilenas.leaderboard import build_rows, leaderboard, render
from tilenas.leaderboard.table import build_tables
from tilenas.leaderboard.terminal import build_terminal_tables
from tilenas.utils.errors import InputError


def build_measured_rows(records):
    return [row for row in build_rows(records) if not row.citation]


def render_rows(rows, format, width=200):
    if format != "terminal":
        return render(rows, format)
    console = Console(width=width, file=io.StringIO())
    console.print(*build_terminal_tables(rows))
    return console.file.getvalue()


def test_seeds_make_one_row_and_each_counts_once():
    first = make_record(errors=(100, 50), seed=0, epochs=2, folds=[make_scores(0, 0), make_scores(200, 100)])
    second = make_record(errors=(300, 150), seed=1, epochs=4, still_improving=True)
    (row,) = build_measured_rows([first, second, first])
    assert (row.seeds, row.errors, row.test_size, row.epochs, row.still_improving) == (
        2,
        300,
        15_000,
        3,
        True,
    )
    assert row.balanced_accuracy == pytest.approx(0.98)
    assert row.balanced_accuracy_sd == pytest.approx(np.std([0.99, 0.97], ddof=1))
    assert row.cross_validation == pytest.approx(0.99)


def test_runs_of_different_tilenas_versions_are_separate_rows():
    def make_versioned_record(model, version, seed):
        return make_record(model, seed=seed, versions={"tilenas": version, "numpy": str(seed)})

    old = [make_versioned_record("forest", "0.1.0", seed) for seed in (0, 1)]
    new = [make_versioned_record("forest", "0.2.0", 0), make_versioned_record("mlp", "0.2.0", 0)]
    rows = build_measured_rows(old + new)
    expected = {"forest (tilenas 0.1.0)": 2, "forest (tilenas 0.2.0)": 1, "mlp": 1}
    assert {row.model_label: row.seeds for row in rows} == expected
    assert "Run with tilenas 0.2.0: forest (tilenas 0.2.0), mlp." in build_tables(rows)[0].notes
    assert "tilenas" not in render(build_measured_rows(old), "md")


def test_times_are_never_averaged_over_different_hardware():
    rows = build_measured_rows(
        [
            make_record("mlp", seed=2, hardware="a CPU", seconds=300, predict_seconds=3.0),
            make_record("mlp", seed=1, hardware="a GPU", seconds=1, predict_seconds=0.01),
            make_record("mlp", seed=0, hardware="a CPU", seconds=100, predict_seconds=1.0),
            make_record("forest", hardware="a CPU"),
            make_record("resnet18s", (0, 0), hardware="a GPU"),
        ]
    )
    (mlp,) = (row for row in rows if row.model == "mlp")
    assert (mlp.seeds, mlp.seconds, mlp.predict_seconds, mlp.hardware) == (3, 200, 2.0, ("a CPU", "a GPU"))
    assert build_tables(rows)[0].notes[-2:] == ["Times on a CPU.", "Timed on a GPU instead: resnet18s."]


def test_ranks_follow_balanced_accuracy_within_one_task_hash():
    rows = build_measured_rows(
        [
            make_record("fewer errors", (0, 100)),
            make_record("balanced", (150, 0)),
            make_record("tied and smaller", (150, 0), parameters=5),
            make_record("alone", (900, 900), task_summary=make_task_summary(k=7)),
        ]
    )
    expected = [("tied and smaller", 1), ("balanced", 1), ("fewer errors", 3), ("alone", 1)]
    assert [(row.model, row.rank) for row in rows] == expected


@pytest.mark.parametrize(
    ("variants", "labels"),
    [
        ([{"max_parameters": 8000}, {"max_parameters": None}], {"forest (max_parameters=8000)", "forest"}),
        (
            [{"model": {"filters": 20, "hidden": hidden}} for hidden in (2, 10)],
            {"forest (hidden=2)", "forest (hidden=10)"},
        ),
        (
            [{"space": {"lr": n}, "strategy": {"lr": n}} for n in (1, 2)],
            {"forest (space.lr=1, strategy.lr=1)", "forest (space.lr=2, strategy.lr=2)"},
        ),
    ],
)
def test_models_of_one_name_show_the_settings_that_differ(variants, labels):
    assert {
        row.model_label for row in build_measured_rows(make_record(settings=each) for each in variants)
    } == labels


def test_a_budget_is_shown_by_its_name_alone():
    runs = [
        make_record(budget=name, settings={"budget": {"steps": len(name)}}) for name in ("quick", "standard")
    ]
    assert {row.model_label for row in build_measured_rows(runs)} == {"forest (quick)", "forest (standard)"}


def test_a_changed_budget_is_named_even_where_no_other_row_differs():
    def build_row_with_budget(changes):
        budget = get_budget({"name": "standard", **changes})
        return build_measured_rows(
            [make_record("mlp", budget="standard", settings=plan_model("mlp", budget).settings)]
        )[0]

    assert build_row_with_budget({"training.steps": 5}).budget_changes == ()
    row = build_row_with_budget({"baseline.steps": 500, "baseline.multiply_adds": 3e13})
    changes = ("steps=500", "multiply_adds=3e+13", "epochs=unlimited", "early_stopping=false")
    note = f"With a changed budget ({', '.join(f'baseline.{change}' for change in changes)}): mlp."
    assert note in build_tables([row])[0].notes


def test_a_label_rounds_its_numbers_and_distinguishes_close_values():
    def get_labels(*limits):
        return {
            row.model_variant
            for row in build_measured_rows(make_record(settings={"limit": each}) for each in limits)
        }

    assert get_labels(2e14, 0.015) == {"limit=2e+14", "limit=0.015"}
    assert len(get_labels(0.1, 0.1 + 1e-9)) == 2


def test_labels_stay_short_and_distinct_whatever_differs():
    settings = [{"cells": {f"cell {n}": [seed] * 40 for n in range(6)}} for seed in (1, 2)]
    labels = {
        row.model_label
        for row in build_measured_rows(make_record(settings=s) for s in [*settings, {}, {"a": None}])
    }
    assert len(labels) == 4
    assert max(map(len, labels)) < 30


def test_tasks_of_one_name_show_the_options_that_differ():
    runs = [make_record(task_summary=make_task_summary(k=k, samples=1000)) for k in (7, 3)]
    assert [row.task_label for row in build_rows(runs)] == ["m2-ii (k=3)", "m2-ii (k=7)"]


@pytest.mark.parametrize(
    ("task_summary", "balanced", "errors"),
    [
        (make_task_summary("m2-i"), 0.9992, 30),
        (make_task_summary(k=5), 0.9894, 1203),
        (make_task_summary("m1"), 1, 0),
    ],
)
def test_the_mechanical_papers_figures_are_cited_and_not_ranked(task_summary, balanced, errors):
    measured_row, paper = build_rows([make_record(errors=(900, 900), task_summary=task_summary)])
    assert (measured_row.rank, paper.rank, paper.provenance) == (1, None, "cited")
    assert (round(paper.balanced_accuracy, 4), paper.errors) == (balanced, errors)


def test_approximate_cited_results_keep_their_precision():
    runs = [
        make_record(task_summary=make_task_summary(name, "published")) for name in ("sutd-rdn", "mnist16")
    ]
    cells = set(map(str.strip, render(build_rows(runs), "md").split("|")))
    assert {"over 0.75", "under 0.60", "about 0.53", "0.5027", "0.97", "0.985"} <= cells


@pytest.mark.parametrize(
    "task_summary",
    [
        make_task_summary(k=7),
        make_task_summary("sim-rdn", "simulated"),
        make_task_summary("sutd-plg", "published"),
        make_task_summary("sutd-rdn", "published", thresholds=[5, 9]),
        make_task_summary("m1", "user"),
    ],
)
def test_no_figure_is_cited_beside_a_task_that_its_paper_did_not_run(task_summary):
    assert [row.model for row in build_rows([make_record(task_summary=task_summary)])] == ["forest"]


def test_one_error_never_rounds_to_a_perfect_score():
    text = render(
        build_measured_rows([make_record(test=ClassificationScores([[149_999, 1], [0, 700]]))]), "md"
    )
    assert "| 0.999997 |" in text


def test_json_has_the_promised_keys(tmp_path):
    row = json.loads(render(leaderboard(save_records([make_record("darts/gaea")], tmp_path)), "json"))[0]
    expected = {"task": "m2-ii", "model": "darts/gaea", "provenance": "exact", "seeds": 1, "searched": True}
    expected |= {"accuracy": 0.99, "balanced_accuracy": 0.99, "errors": 150, "test_size": 15_000}
    expected |= {"parameters": 12_345}
    assert {key: row[key] for key in expected} == expected


@pytest.mark.parametrize("format", ["terminal", "md", "csv", "tex", "json"])
def test_every_format_says_simulated_and_names_extra_targets(format):
    text = render_rows(
        build_rows(
            [make_record(task_summary=make_task_summary("sim-rdn", "simulated"), extra_targets=["bands"])]
        ),
        format,
    )
    assert "simulated" in text
    assert "bands" in text


@pytest.mark.parametrize("width", [50, 80, 120, 200])
def test_the_terminal_truncates_no_number(width):
    runs = [
        make_record("lattice/gaea", (seed, 3), seed=seed, settings={"max_parameters": 8000})
        for seed in (0, 1)
    ]
    runs += [
        make_record("lattice/gaea", budget="standard"),
        make_record("resnet34s", parameters=21_282_498, epochs=3.5),
    ]
    rows = build_rows(runs)
    text = render_rows(rows, "terminal", width)
    (table,) = build_tables(rows)
    assert all(cell in text for column in table.scores + table.costs for cell in column.cells)
    assert max(map(len, text.splitlines())) <= width


@pytest.fixture
def markup_rows():
    return build_rows(
        [make_record(MARKUP, task_summary=make_task_summary(MARKUP + "\n\x1b[2J", "user"), hardware=MARKUP)]
    )


def test_markup_stays_text_in_the_terminal(markup_rows):
    text = render_rows(markup_rows, "terminal", 300)
    assert text.count(MARKUP) == 3
    assert "\x1b" not in text


def test_markup_stays_text_in_markdown(markup_rows):
    page = MarkdownIt("js-default", {"html": True}).render(render(markup_rows, "md"))
    assert set(re.findall(r"<(\w+)", page)) == {"h3", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert html.unescape(page).count(MARKUP) == 3


def test_a_formula_stays_text_in_csv(markup_rows):
    (row,) = csv.DictReader(io.StringIO(render(markup_rows, "csv")))
    assert row["model"] == row["hardware"] == "'" + MARKUP
    assert float(row["balanced_accuracy"]) == 0.99


def test_markup_stays_text_in_latex(markup_rows):
    assert r"\$\textbackslash{}frac\{\$ a\textbar{}b\_c *d* \&amp; 100\% \#" in render(markup_rows, "tex")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(markup_rows, tmp_path):
    tables = render(
        markup_rows + build_rows([make_record(seed=0), make_record(seed=1, still_improving=True)]), "tex"
    )
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + tables + r"\end{document}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    completed = subprocess.run(["pdflatex", "-interaction=batchmode", "paper.tex"], cwd=tmp_path, check=False)
    assert completed.returncode == 0, (tmp_path / "paper.log").read_text()


def test_an_empty_directory_and_an_unknown_format_are_named(tmp_path):
    with pytest.raises(InputError, match="no finished run"):
        leaderboard(tmp_path)
    with pytest.raises(InputError, match="unknown format 'xls'"):
        render([], "xls")


def test_no_numerical_library_is_imported():
    code = "import sys, tilenas.leaderboard; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "tilenas.leaderboard" in modules.split()
    assert not {"numpy", "scipy", "torch", "pandas", "jsonargparse", "matplotlib"} & set(modules.split())
