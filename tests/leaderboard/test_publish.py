import runpy
from types import SimpleNamespace

import pytest
from paths import ROOT
from record_factories import make_record, make_scores, make_task_summary, save_records

from tilenas.utils.errors import InputError

script = SimpleNamespace(**runpy.run_path(str(ROOT / "results" / "publish.py")))


@pytest.mark.skipif(not any((ROOT / "results").rglob("record.json")), reason="results/ holds no records")
def test_the_published_tables_match_the_records():
    assert script.find_outdated_files(ROOT) == [], "run python results/publish.py"


@pytest.fixture
def root(tmp_path):
    simulated = make_task_summary("sim-rdn", "simulated")
    standard = {"budget": "standard"}
    main = [
        *(make_record("lattice/gaea", (40, 20), seed=seed, **standard) for seed in range(3)),
        make_record("darts/gaea", (2, 1), validation=make_scores(90, 90), **standard),
        make_record("lattice/random", (60, 30), **standard),
        make_record("resnet18s", (20, 10), still_improving=True, **standard),
        make_record("forest", (900, 900), **standard),
        make_record("lattice/gaea", (0, 0), task_summary=make_task_summary(samples=1000)),
        make_record("lattice/gaea", (0, 0), task_summary=make_task_summary(k=7), budget="paper"),
        make_record("mlp", task_summary=simulated),
    ]
    save_records(main, tmp_path / "results" / "main")
    save_records([make_record("m2-cnn-i", (0, 0), **standard)], tmp_path / "results" / "studies" / "width")
    (tmp_path / "README.md").write_text("Before\n<!-- headline -->\nold\n<!-- /headline -->\nAfter\n")
    (tmp_path / "results" / "README.md").write_text("<!-- leaderboard -->\n<!-- /leaderboard -->\n")
    return tmp_path


def test_the_headline_is_chosen_on_validation_at_the_largest_budget(root):
    text = script.render_tables(root)[root / "README.md"]
    assert text.startswith("Before\n") and text.endswith("After\n")
    exact, simulated = (
        line.split("|")[1:-1] for line in text.splitlines() if line.startswith(("| m2", "| sim"))
    )
    assert "standard budget" in exact[0]
    assert [cell.strip().split("<br>")[::3] for cell in exact[1:]] == [
        ["0.9894", "CNN"],
        ["0.9960 ± 0.0000", "lattice/gaea, 3 seeds"],
        ["0.9940", "lattice/random, 1 seed"],
        ["0.9980", r"resnet18s\*, 1 seed"],
    ]
    assert "simulated" in simulated[0] and not simulated[1].strip()
    assert "Still improving" in text


def test_studies_get_tables_of_their_own(root):
    main, study = script.render_tables(root)[root / "results" / "README.md"].split("## Study: width")
    assert "m2-cnn-i" in study and "m2-cnn-i" not in main


def test_a_changed_table_or_a_new_record_is_detected(root):
    assert len(script.find_outdated_files(root)) == 4
    script.publish_results(root)
    assert script.find_outdated_files(root) == []
    assert "sim-rdn: simulated data" in (root / "results" / "headline.svg").read_text(encoding="utf-8")
    readme = root / "README.md"
    readme.write_bytes(readme.read_bytes().replace(b"0.9960", b"0.9990"))
    assert script.find_outdated_files(root) == [readme]
    save_records([make_record("mlp", budget="standard")], root / "results" / "more")
    assert len(script.find_outdated_files(root)) == 4


def test_nothing_is_written_when_a_marker_is_missing(root):
    (root / "results" / "README.md").write_text("Prose only\n")
    with pytest.raises(InputError, match="<!-- leaderboard -->"):
        script.publish_results(root)
    assert "\nold\n" in (root / "README.md").read_text()
