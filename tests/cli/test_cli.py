import io
import json
import logging
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from paths import ROOT
from record_factories import make_record, save_records
from small_runs import SMALL_RUN_OPTIONS

import tilenas
from tilenas.cli import COMMANDS, main
from tilenas.cli.arguments import parse_arguments


@pytest.fixture(autouse=True)
def isolate_process_state(tmp_path, monkeypatch):
    logger = logging.getLogger("tilenas")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for attribute in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, attribute, getattr(logger, attribute))


def test_run_then_leaderboard_then_export(capsys, tmp_path):
    assert main(["run", "m2-ii", *SMALL_RUN_OPTIONS, "--space", "darts", "--space.width", "4"]) == 0
    table, progress = capsys.readouterr()
    assert all(word in table for word in ("darts/gaea", "majority", "forest", "svm-linear", "mlp", "compute"))
    assert "\x1b" not in table + progress

    assert main(["leaderboard", "runs", "--format", "json"]) == 0
    rows = [row for row in json.loads(capsys.readouterr().out) if row["seeds"]]
    assert [row["model"] for row in rows if row["searched"]] == ["darts/gaea"] and len(rows) == 5
    assert all(row["accuracy"] == pytest.approx(1 - row["errors"] / row["test_size"]) for row in rows)

    assert main(["export", "runs", "--format", "json", "--out", "cell.json"]) == 0
    assert json.loads((tmp_path / "cell.json").read_text())["width"] == 4


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("runn m2-ii", "unknown command 'runn'"),
        ("run", "required: TASK"),
        ("run m2-iii", "did you mean m2-ii"),
        ("run missing.npz", "missing.npz"),
        ("run m2-ii --sed 1", "unrecognized arguments: --sed"),
        ("run m2-ii --seed one", "--seed must be int"),
        ("run m2-ii --seed -1", "seed must lie between"),
        ("run m2-ii --budget huge", "unknown budget"),
        ("run m2-ii --budget.training.steps 0", "steps must be positive"),
        ("run m2-ii --data.k 9", "k must be from 3 to 8"),
        ("run m2-ii --data.periodic true", "unknown m2-ii setting 'periodic'"),
        ("run m2-ii --space.widht 3", "did you mean width"),
        ("run m2-ii --strategy nothing.yaml", "nothing.yaml: No such file"),
        ("run m2-ii --max_parameters 5000,0", "max_parameters must be positive"),
        ("run m2-ii --baselines forest,tree", "unknown model 'tree'"),
        ("run m2-ii --device tpu", "device 'tpu' is not available"),
        ("run m2-ii --plugins nothing.py", "nothing.py: No such file"),
        ("run m2-ii --out /dev/null/runs", "cannot write runs to /dev/null/runs"),
        ("train m2-ii", "required: --model"),
        ("train m2-ii --model mlp --folds 1", "folds must be at least 2"),
        ("train m2-ii --model forest --model.max_leaves 0", "max_leaves must be"),
        ("run sutd-rdn", "tilenas data fetch"),
        ("leaderboard .", "no finished run in ."),
        ("leaderboard . --format xml", "--format must be"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(command, cause, capsys, tmp_path):
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as caught:
        main([*command.split(), "--help"])
    assert caught.value.code == 0
    assert f"usage: tilenas {command}" in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["leaderboard", "."], ["data", "list"]])
def test_quick_commands_do_not_import_torch(arguments, tmp_path):
    save_records([make_record("forest")], tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", "tilenas", *arguments]
    completed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert {"leaderboard": "forest", "data": "m2-ii"}.get(arguments[0], "usage:") in completed.stdout
    imported = completed.stderr
    assert " tilenas.cli" in imported and " torch" not in imported and " numba" not in imported


@pytest.fixture(params=["ascii", "cp932"])
def run_with_legacy_stdout(request, monkeypatch):
    """Run a command with standard output in an encoding that is not Unicode, and return that output."""

    def run_command(*arguments):
        stdout = io.TextIOWrapper(io.BytesIO(), request.param, write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stdout)
            assert main(arguments) == 0
        return stdout.buffer.getvalue().decode(request.param)

    return run_command


@pytest.mark.parametrize("format", ["table", "md", "csv", "tex", "json"])
def test_leaderboard_prints_in_any_encoding(run_with_legacy_stdout, format, tmp_path):
    save_records([make_record("forêt", seed=seed) for seed in (0, 1)], tmp_path)
    text = run_with_legacy_stdout("leaderboard", ".", "--format", format)
    assert re.search(r"for\\(x|u00)eat", text)
    if format == "table":
        assert "25 us" in text
        lines = text.splitlines()
        header = next(line for line in lines if line.lstrip().startswith("#"))
        assert len(next(line for line in lines if "0.9900" in line)) == len(header)


def test_data_show_prints_in_any_encoding(run_with_legacy_stdout):
    designs = np.random.default_rng(0).integers(0, 2, (60, 4, 4))
    np.savez("designs.npz", x=designs, y=["é", "a"] * 30)
    assert r"\xe9" in run_with_legacy_stdout("data", "show", "designs.npz")


def test_a_list_of_seeds_is_parsed():
    assert parse_arguments("tilenas train", tilenas.train, ["m1", "--model", "mlp", "--seed", "0,1,2"])[
        "seed"
    ] == [
        0,
        1,
        2,
    ]
    assert parse_arguments("tilenas run", tilenas.run, ["m1", "--seed", "1e3"])["seed"] == 1000


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package_works_outside_the_checkout(source, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    elif not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    package = next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", package], check=True)
    program = "import tilenas.cli; assert sys.path[0] in tilenas.__file__; sys.exit(tilenas.cli.main())"
    for arguments in (["run", "m2-ii", "--budget", "smoke"], ["data", "show", "sim-rdn"], ["report", "runs"]):
        subprocess.run(
            [
                sys.executable,
                "-c",
                f"import sys; sys.path.insert(0, {str(tmp_path / 'site')!r}); {program}",
                *arguments,
            ],
            check=True,
        )
    assert len(list(tmp_path.glob("runs/m2-ii/*/record.json"))) == 5
