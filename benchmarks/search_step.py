"""Time a first-order DARTS search step beside NNI 3.0, and related work beside plain torch.

    python benchmarks/search_step.py                 reference workload: 16x16, batch 64, width 16, 8 cells
    python benchmarks/search_step.py --rows all      every row
    python benchmarks/search_step.py --device cuda   beside plain torch on a GPU

Each implementation runs in its own process, with the same number of threads. NNI is installed into
benchmarks/.nni/ on first use. The last line is the last row's ratio.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
NNI, NNI_REQUIREMENTS = BENCHMARK_DIRECTORY / ".nni", BENCHMARK_DIRECTORY / "search_step_nni.txt"

REFERENCE_WORKLOAD = {"rows": 16, "columns": 16, "batch": 64, "width": 16, "depth": 8}
ROWS = {  # name -> overrides of the reference workload, and the baselines; the first sets the ratio
    "6x6": ({"rows": 6, "columns": 6, "batch": 512}, ["nni"]),
    "28x28": ({"rows": 28, "columns": 28, "batch": 96}, ["nni"]),
    "7x5": ({"rows": 7, "columns": 5, "batch": 50}, ["nni"]),
    "small": ({"rows": 6, "columns": 6, "batch": 128, "width": 8, "depth": 3}, ["torch-channels-last"]),
    "pc-darts": ({"partial_channels": 4}, ["torch-channels-last"]),
    "retrain": ({"retrain": True}, ["torch-channels-last"]),
    "two-cores": ({"threads": 2}, ["tilenas-one-thread"]),
    "reference": ({}, ["nni", "nni-channels-last"]),
}


def install_nni() -> None:
    """Install NNI into its own directory. A copy of the requirements marks a complete installation."""
    marker = NNI / "requirements.txt"
    if not marker.exists() or marker.read_bytes() != NNI_REQUIREMENTS.read_bytes():
        print(f"installing NNI into {NNI}", flush=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-deps"]
        subprocess.run([*pip, "--target", NNI, "--requirement", NNI_REQUIREMENTS], check=True)
        shutil.copyfile(NNI_REQUIREMENTS, marker)


def measure_implementation(implementation: str, workload: dict) -> dict:
    """Time one implementation in a fresh process, and print its line."""
    if implementation == "tilenas-one-thread":
        workload = workload | {"threads": 1}
    paths = [BENCHMARK_DIRECTORY.parent, BENCHMARK_DIRECTORY.parent / "tests" / "support"]
    if implementation.startswith("nni"):
        install_nni()
        paths.append(NNI)
    with tempfile.TemporaryDirectory() as config_directory:
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "OMP_NUM_THREADS": str(workload["threads"]),
            "NUMBA_NUM_THREADS": str(workload["threads"]),
            "NNI_CONFIG_DIR": config_directory,
        }
        command = [
            sys.executable,
            BENCHMARK_DIRECTORY / "search_step_contenders.py",
            implementation,
            json.dumps(workload),
        ]
        output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    result = json.loads(output.stdout.splitlines()[-1])
    print(
        f"  {implementation:<21}{result['seconds']:9.4f} s{result['peak'] / 2**30:7.2f} GiB at peak, "
        f"{result['growth'] / 2**30:.2f} of it for the step; median of {result['steps']}"
        + (", with no warm-up" if result["cold"] else ""),
        flush=True,
    )
    return result


def compare_row(name: str, common: dict) -> float:
    """Print one row, and return its ratio."""
    changes, baselines = ROWS[name]
    workload, own_implementations = REFERENCE_WORKLOAD | common | changes, ["tilenas"]
    if workload["device"] == "cuda":
        baselines, own_implementations = ["torch", "torch-channels-last"], ["tilenas", "tilenas-bfloat16"]
    print(f"{name}: " + ", ".join(f"{key} {value}" for key, value in workload.items()), flush=True)
    results = {
        implementation: measure_implementation(implementation, workload)
        for implementation in baselines + own_implementations
    }
    own_result = results["tilenas"]
    for baseline in baselines:
        print(
            f"  against {baseline}: {results[baseline]['seconds'] / own_result['seconds']:.2f}x as fast, "
            f"{own_result['peak'] / results[baseline]['peak']:.2f} of the peak memory"
        )
    return results[baselines[0]]["seconds"] / own_result["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", nargs="+", choices=[*ROWS, "all"], default=["reference"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--seconds", type=float, default=3, help="how long to repeat each step, after a warm-up"
    )
    parser.add_argument(
        "--clock", choices=["wall", "cpu"], default="wall", help="cpu suits one thread on a busy machine"
    )
    common = vars(parser.parse_args())
    names = common.pop("rows")
    if "all" in names:
        names = [name for name in ROWS if name != "two-cores" or common["device"] == "cpu"]
    if "two-cores" in names and (common["clock"], common["device"]) != ("wall", "cpu"):
        parser.error("the row two-cores needs --clock wall and --device cpu")
    ratios = [compare_row(name, common) for name in names]
    print(f"ratio {ratios[-1]:.2f}")


if __name__ == "__main__":
    main()
