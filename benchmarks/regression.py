"""Test error of the default search on two public regression sets, beside AutoGluon on the same splits.

    python benchmarks/regression.py DIRECTORY [--autogluon PYTHON]

DIRECTORY holds weave_e1.npz and kirigami_yield_strain.npz, each with the arrays designs, y and split.
PYTHON is the interpreter of an environment with autogluon.tabular. Finished runs in --out are reused.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean

import tilenas

CASES = {
    "weave, periodic with shifts": ("weave_e1.npz", {"periodic": True, "symmetries": ["shift"]}),
    "weave, nothing declared": ("weave_e1.npz", {}),
    "kirigami, both mirrors": (
        "kirigami_yield_strain.npz",
        {"symmetries": ["mirror-up-down", "mirror-left-right"]},
    ),
}


def run_autogluon(python: str, data_file: Path, result_file: Path) -> dict[str, float]:
    """AutoGluon's test error and CPU seconds on `data_file`, which are kept in `result_file`."""
    if not result_file.exists():
        script = Path(__file__).with_name("regression_autogluon.py")
        result_file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as model_directory:
            subprocess.run([python, script, data_file, result_file, model_directory], check=True)
    return json.loads(result_file.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--autogluon", metavar="PYTHON")
    parser.add_argument("--out", type=Path, default=Path("runs/regression"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    for name, (file_name, options) in CASES.items():
        data_file = arguments.directory / file_name
        runs = tilenas.search(str(data_file), data=options, seed=arguments.seeds, out=arguments.out).values()
        errors = [1 - run.test.r2 for run in runs]
        line = (
            f"{name}: 1 - R² {fmean(errors):.5f} ({', '.join(f'{error:.5f}' for error in errors)}) "
            f"in {fmean(run.seconds for run in runs):.0f} s, {fmean(run.parameters for run in runs):,.0f} "
            f"parameters, coverage {fmean(run.test.interval_coverage for run in runs):.3f}"
        )
        if arguments.autogluon:
            other = run_autogluon(arguments.autogluon, data_file, arguments.out / f"{data_file.stem}.json")
            line += f"; AutoGluon {other['error']:.5f} in {other['seconds']:.0f} s"
            line += f"; error ratio {fmean(errors) / other['error']:.3f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
