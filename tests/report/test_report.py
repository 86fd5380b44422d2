import re
import shutil
import subprocess
import sys
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.text import Text
from record_factories import (
    DARTS,
    MARKUP,
    make_detailed_record,
    make_record,
    make_scores,
    make_task_summary,
    save_records,
)

from tilenas.core.history import ChoiceWeights, SearchSnapshot
from tilenas.core.probe_result import DecayFit, ProbeResult
from tilenas.core.scores import ClassificationScores
from tilenas.leaderboard import build_rows
from tilenas.report import report
from tilenas.report.details import draw_confusion_figure, draw_search_figure
from tilenas.report.front import find_pareto_front, front_figure
from tilenas.report.style import render_svg
from tilenas.utils.errors import InputError

NAME = r"$\frac{$<b>&名"
FIT = DecayFit(
    walks=9, share=[1, 0.6, 0.4], fit=[1, 0.6, 0.4], alpha=0.612, alpha_error=0.004, beta=0.1, beta_error=0
)
PROBE = ProbeResult(seed=0, steps=[0, 1, 2], exact=FIT, model=FIT, walks=9, neighbours=9, neighbour_error=0)
CHROMIUM = shutil.which("chromium")


def extract_texts(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).findall(".//{*}text")]


def read_figure_texts(page, pattern):
    (path,) = (page.parent / "report-figures").glob(pattern)
    return extract_texts(path.read_bytes())


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    custom_task = make_task_summary(NAME, "simulated", classes=(NAME, "_low"))
    records = [
        make_detailed_record("lattice/gaea", (31, 17), parameters=9_000, validation=make_scores(5, 5)),
        make_detailed_record("lattice/gaea", (9, 9), parameters=9_000, validation=make_scores(9, 9), seed=1),
        make_detailed_record(
            "darts/gaea", (0, 0), genotype=DARTS, parameters=200_000, validation=make_scores(50, 50)
        ),
        make_detailed_record("resnet18s", (200, 90), parameters=11_174_338, still_improving=True),
        make_record("majority", (0, 5_000), parameters=0, compute=None),
        make_detailed_record(NAME, task_summary=custom_task),
        make_record(MARKUP, (900, 900), task_summary=custom_task, hardware=MARKUP),
    ]
    runs_directory = save_records(records, tmp_path_factory.mktemp("runs"))
    PROBE.save(runs_directory / "run-3")
    return report(runs_directory)


def test_every_figure_is_on_the_page_and_in_a_file(page):
    files = [path.stem for path in (page.parent / "report-figures").glob("*.svg")]
    subjects = {name.removeprefix("m2-ii-m2-ii-") for name in files if name.startswith("m2-ii")}
    run_subjects = {"searched-network", "searched-search", "searched-confusion", "baseline-confusion"}
    assert subjects == {"front", "curves", "mistakes", "probe-1", *run_subjects}
    text = page.read_text(encoding="utf-8")
    assert text.count('src="data:image/svg+xml') == len(files)
    assert not re.search(r'(src|href)="(?!data:|#)', text)


def test_the_runs_shown_are_chosen_on_validation(page):
    assert {"31", "17"} <= set(read_figure_texts(page, "m2-ii-*-searched-confusion.svg"))
    assert "lattice network, 24 channels wide" in read_figure_texts(page, "m2-ii-*-network.svg")


def test_markup_and_mathtext_stay_text(page):
    assert f"{NAME}: simulated data" in read_figure_texts(page, "*simulated*-front.svg")
    assert NAME in read_figure_texts(page, "*simulated*-confusion.svg")
    assert f"baseline: {NAME}" in read_figure_texts(page, "*simulated*-curves.svg")
    assert "<img src=x" not in page.read_text(encoding="utf-8")


def test_the_pareto_front_contains_the_non_dominated_rows():
    sizes_and_errors = {"a": (10, 500), "b": (10, 400), "c": (20, 400), "d": (30, 200), "e": (10**7, 300)}
    rows = build_rows(
        make_record(name, (n, n), parameters=size) for name, (size, n) in sizes_and_errors.items()
    )
    # The paper's network dominates them all, but on other test designs.
    assert [row.model for row in find_pareto_front(rows)] == ["b", "d"]


@pytest.mark.parametrize(
    ("errors", "scale"),
    [([0, 1, 30, 2000], "symlog"), ([0, 0], "symlog"), ([1000, 1200, 2000], "linear"), ([3], "symlog")],
)
def test_every_model_is_inside_the_figure_and_the_better_one_is_higher(errors, scale):
    runs = [
        make_record(f"m{n}", (each, each), make_task_summary(k=4), parameters=10**n)
        for n, each in enumerate(errors)
    ]
    (axes,) = front_figure(build_rows(runs)).axes
    points = [line.get_xydata()[0] for line in axes.lines if line.get_marker() == "s"]
    positions = axes.transData.transform(points)
    assert axes.get_yscale() == scale
    assert len(positions) == len(errors) and all(axes.bbox.contains(*position) for position in positions)
    assert list(positions[:, 1]) == sorted(positions[:, 1], reverse=True)


def test_the_labels_of_adjacent_points_do_not_overlap():
    figure = front_figure(
        build_rows(make_record(f"model {n}", (100 + n, 50), parameters=5000 + n) for n in range(8))
    )
    figure.draw_without_rendering()
    # The extents exclude the leader lines.
    boxes = [Text.get_window_extent(label) for label in figure.axes[0].texts]
    assert len(boxes) == 9
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_each_label_is_nearest_to_its_own_point():
    sizes = {"small": 4e4, "middle": 1.5e6, "network 18": 1.1e7, "network 34": 2.1e7}
    runs = [
        make_record(name, (60, 60) if size > 1e6 else (9, 9), parameters=size) for name, size in sizes.items()
    ]
    figure = front_figure(build_rows(runs), panel_width=4.1)
    figure.draw_without_rendering()
    (axes,) = figure.axes
    labels = [label for label in axes.texts if "network" in label.get_text()]
    points = axes.transData.transform([label.xy for label in labels])
    assert len(labels) == 2
    for index, label in enumerate(labels):
        box = Text.get_window_extent(label)
        distances = np.linalg.norm(points - points.clip(box.min, box.max), axis=1)
        assert label.arrow_patch or distances[index] + 2 < distances[1 - index]


def test_long_names_stay_inside_a_narrow_figure():
    runs = [
        make_record("cell", (n, n), settings={"multiply_adds": n * 1e13, "steps": n * 1000}) for n in (30, 70)
    ]
    figure = front_figure(build_rows(runs), panel_width=4.1)
    figure.draw_without_rendering()
    (axes,) = figure.axes
    boxes = [Text.get_window_extent(label) for label in axes.texts if "steps=" in label.get_text()]
    assert len(boxes) == 2 and all(axes.bbox.x0 <= box.x0 and box.x1 <= axes.bbox.x1 for box in boxes)


def test_the_blue_fraction_of_a_strip_is_the_top_probability():
    weights = {"head": ChoiceWeights(("head",), ("mean", "max"), [[0.25, 0.75]])}
    figure = draw_search_figure(make_record(architecture_history=[SearchSnapshot(0, 0.5, weights)]))
    red, _, blue, _ = figure.axes[1].images[0].get_array()[:, -1].T
    assert (blue > red).sum() == 3 * (blue < red).sum()
    assert "max 0.75, mean 0.25" in extract_texts(render_svg(figure))


def test_a_hundred_classes_make_a_small_confusion_figure():
    confusion = ClassificationScores(
        [[int(true == predicted) for predicted in range(100)] for true in range(100)]
    )
    run = make_record(task_summary=make_task_summary("own", "user", map(str, range(100))), test=confusion)
    assert len(render_svg(draw_confusion_figure(run, run.test))) < 30_000


def test_out_is_a_page_or_a_directory_and_never_another_file(tmp_path):
    runs = save_records([make_record("majority", (0, 5000), parameters=0)], tmp_path / "runs")
    assert report(runs, tmp_path / "site") == tmp_path / "site" / "report.html"
    assert report(runs, tmp_path / "a.html").read_bytes() == (tmp_path / "site" / "report.html").read_bytes()
    assert any((tmp_path / "a-figures").iterdir())
    with pytest.raises(InputError, match=r"an \.html file or a directory"):
        report(runs, runs / "run-0" / "record.json")


def test_torch_is_not_imported():
    code = "import sys, tilenas.report.page; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.fixture(params=[1280, 375], ids=["desktop", "phone"])
def tab(request, page, tmp_path):
    """The page, moved away from its figures, in a browser that is offline."""
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    shutil.copy(page, tmp_path)
    errors = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        tab = browser.new_page(viewport={"width": request.param, "height": 800}, offline=True)
        for event in ("pageerror", "console", "dialog", "requestfailed"):
            tab.on(event, lambda error: errors.append(error))
        tab.goto((tmp_path / page.name).as_uri())
        yield tab
    assert not errors


@pytest.mark.slow
def test_the_page_fits_the_screen_and_shows_every_figure(tab, page):
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
    scale_ratios = tab.evaluate("[...document.images].map(image => image.width / image.naturalWidth)")
    assert len(scale_ratios) == len(list((page.parent / "report-figures").iterdir()))
    assert all(0.6 < ratio < 1.01 for ratio in scale_ratios)
    assert tab.get_by_role("cell", name=MARKUP, exact=True).count() == 1


@pytest.mark.slow
def test_a_heading_sorts_by_value_and_the_paper_stays_last(tab):
    table = tab.locator("#m2-ii-m2-ii table")

    def sort_by_column(heading):
        table.get_by_role("button", name=heading).click()
        return table.locator("td:nth-child(2)").all_inner_texts()

    by_size = ["majority", "lattice/gaea", "darts/gaea", "resnet18s*"]
    assert sort_by_column("parameters") == [*by_size, "paper: CNN"]
    assert sort_by_column("parameters") == [*reversed(by_size), "paper: CNN"]
    assert sort_by_column("model") == [*sorted(by_size), "paper: CNN"]
    assert sort_by_column("compute")[-2:] == ["majority", "paper: CNN"]
