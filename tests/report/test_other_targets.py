"""Tables, reports and sample pictures of the targets other than classes, through the command line."""

import csv
import io
import json

import numpy as np
import pytest

from tilenas.cli import main
from tilenas.core.record import load_records

DESIGNS = np.random.default_rng(0).integers(0, 2, (400, 4, 4))
FILL, TOP = DESIGNS.mean((1, 2)), DESIGNS[:, :2].mean((1, 2))
NOISE = np.random.default_rng(1).normal(0, 0.02, 400)
REFLECTION = 1 - 0.9 / (1 + 1j * (np.linspace(2, 12, 24) - 2 - 10 * FILL[:, None]))
CASES = {
    "one output": (1e10 * (3 + FILL + NOISE), ["--data.units", "Pa"], ["MSE (Pa²)", "MAE (Pa)", "R²"]),
    "columns": (np.c_[1e-9 * (TOP + NOISE), FILL], ["--data.units", "m,%"], ["standardised MSE", "y0 (m)"]),
    "spectrum": (abs(REFLECTION), ["--data.frequencies", "2,12"], ["peak accuracy", "from 2 to 12 GHz"]),
    "complex": (REFLECTION, ["--data.frequencies", "2,12"], ["complex", "peak accuracy"]),
    "multilabel": (np.c_[FILL > 0.5, TOP > 0.5, TOP < 0.3], ["--data.target", "multilabel"], ["macro F1"]),
}


@pytest.mark.parametrize("case", CASES)
def test_tables_and_figures_name_the_quantity_and_rank_by_its_metric(case, tmp_path, monkeypatch, capsys):
    labels, options, expected_texts = CASES[case]
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", designs=DESIGNS, labels=labels)

    def run_command(*arguments):
        capsys.readouterr()
        assert main(list(arguments)) == 0
        return capsys.readouterr().out

    for model in ("mean", "ridge"):
        run_command("train", "data.npz", *options, "--model", model, "--budget", "smoke", "--seed", "0,1")
    table = run_command("leaderboard", "runs", "--format", "md")
    assert [text for text in expected_texts if text not in table] == [] and "balanced" not in table
    assert ("MAE" in table) == (case not in ("columns", "multilabel"))
    assert run_command("leaderboard", "runs", "--format", "tex").isascii()

    rows = json.loads(run_command("leaderboard", "runs", "--format", "json"))
    metric = "macro_f1" if case == "multilabel" else "mse"
    scores = [getattr(each.test, metric) for each in load_records("runs").values() if each.model == "ridge"]
    assert [(row["model"], row["rank"]) for row in rows] == [("ridge", 1), ("mean", 2)]
    assert rows[0][f"{metric}_low"] <= rows[0][metric] == pytest.approx(np.mean(scores))
    first_line = next(csv.DictReader(io.StringIO(run_command("leaderboard", "runs", "--format", "csv"))))
    assert float(first_line[metric]) == pytest.approx(rows[0][metric], rel=1e-4)

    run_command("report", "runs")
    page = "".join(path.read_text("utf-8") for path in (tmp_path / "runs" / "report-figures").iterdir())
    assert ("test rows in brackets" if case == "multilabel" else "predicted") in page
    assert ("median: MSE" in page) == (case in ("spectrum", "complex"))
    run_command("data", "show", "data.npz", *options, "--out", "samples.png")
    assert (tmp_path / "samples.png").read_bytes().startswith(b"\x89PNG")
