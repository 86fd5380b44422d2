"""Time every command and public function on a small input and on one ten times as large.

Each case runs in a process of its own, after one call that loads libraries and kernels. Work that
grows in proportion to its input has a ratio of 10. Peak memory is that of the whole process.
"""

import argparse
import fnmatch
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from command_inputs import (
    FORMATS,
    build_budget,
    compute_labels,
    generate_designs,
    get_data_file,
    get_trained_run,
    run_in_subprocess,
    write_records,
)

import tilenas
from tilenas import physics

Workload = Callable[[Path], Any]  # takes an empty output directory
ROW_FORMAT = "{:<29}{:>20}{:>9}{:>9}{:>7}{:>11}{:>9}"
FREQUENCIES_GHZ = np.linspace(2, 12, 128)
# Loaded once here and not in every case, because they take seconds.
TRAINING_LIBRARIES = ("torch", "torch._dynamo", "torchvision", "sklearn.ensemble", "skops.io")


class Case(NamedTuple):
    """`prepare(size)` creates the inputs, untimed, and returns the workload to time."""

    prepare: Callable[[int], Workload]
    small_size: int
    unit: str = "designs"
    trains: bool = False


class Measurement(NamedTuple):
    seconds: float
    peak_mib: float


def prepare_command(*arguments: Any) -> Workload:
    command_line = [sys.executable, "-m", "tilenas", *map(str, arguments)]
    return lambda _: subprocess.run(command_line, check=True, stdout=subprocess.DEVNULL)


def prepare_call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Workload:
    return lambda _: function(*arguments, **options)


def prepare_call_with_output(
    function: Callable[..., Any], *arguments: Any, name: str = "", **options: Any
) -> Workload:
    return lambda output_directory: function(*arguments, out=output_directory / name, **options)


def prepare_read(file_format: str, size: int) -> Workload:
    return prepare_call(tilenas.load_task, *get_data_file(file_format, size))


def prepare_from_arrays(size: int) -> Workload:
    designs = generate_designs(size)
    return prepare_call(tilenas.from_arrays, designs, compute_labels(designs), symmetries=["quarter-turn"])


def prepare_generation(task: str, size: int) -> Workload:
    def workload(output_directory: Path) -> None:
        os.environ["TILENAS_CACHE"] = str(
            output_directory
        )  # empty, so that the data is generated instead of read
        tilenas.load_task(task, {"samples": size})

    return workload


def prepare_training(function: str, size: int, *arguments: str, **options: Any) -> Workload:
    task = tilenas.load_task(get_data_file("npz", size, side=8)[0])
    return prepare_call_with_output(
        getattr(tilenas, function), task, *arguments, budget=build_budget(size), device="cpu", **options
    )


def prepare_baseline(model: str, size: int) -> Workload:
    return prepare_training("train", size, model)


def prepare_estimator(size: int) -> Workload:
    designs = generate_designs(size, 8)
    return prepare_call(
        tilenas.SearchClassifier(budget=build_budget(size), device="cpu").fit,
        designs,
        compute_labels(designs),
    )


def prepare_evaluation(size: int) -> Workload:
    return prepare_call_with_output(
        tilenas.evaluate, get_trained_run("search"), str(get_data_file("npz", size)[0]), device="cpu"
    )


def prepare_prediction(model: str, size: int) -> Workload:
    return prepare_call_with_output(
        tilenas.predict.predict, get_trained_run(model), get_data_file("npy", size)[0], device="cpu"
    )


def prepare_export(file_format: str, width: int) -> Workload:
    return prepare_call_with_output(tilenas.export.export, get_trained_run("search", width), file_format)


def prepare_probe(walks: int) -> Workload:
    return prepare_call(tilenas.probe.probe, get_trained_run("mlp", task="m2-ii"), walks, device="cpu")


def prepare_sweep(seeds: int, dry_run: bool = False) -> Workload:
    recipe = Path(f"sweep-{seeds}.yaml")
    jobs = {"tasks": ["m1"], "models": ["majority"], "budget": "smoke", "seeds": list(range(seeds))}
    recipe.write_text(json.dumps(jobs))
    return prepare_call_with_output(tilenas.sweep.sweep, recipe, workers=1, device="cpu", dry_run=dry_run)


def generate_m2_designs(count: int, side: int = 5) -> np.ndarray:
    return np.random.default_rng(0).integers(4, size=(count, side, side))


def generate_spectra(count: int) -> np.ndarray:
    peak_frequencies = np.random.default_rng(0).uniform(3, 11, (count, 2, 1))
    return physics.pearson_vii(FREQUENCIES_GHZ, peak_frequencies, 0.4, 0.3, 2).sum(1)


def prepare_call_per_item(function: Callable[..., Any], items: np.ndarray, *arguments: Any) -> Workload:
    return lambda _: [function(item, *arguments) for item in items]


def prepare_file_training(size: int) -> Workload:
    path, options = get_data_file("npy", size)
    budget = {"name": "smoke", "samples": size}
    return prepare_call_with_output(tilenas.search, str(path), data=options, budget=budget, device="cpu")


SLOW_MODELS = ("resnet18s", "resnet34s", "squeezenet1s", "sutd-cell")
CASES = {
    "start/help": Case(lambda _: prepare_command("--help"), 1, "(no input)"),
    "start/run-help": Case(lambda _: prepare_command("run", "--help"), 1, "(no input)"),
    "start/data-list": Case(lambda _: prepare_command("data", "list"), 1, "(no input)"),
    "start/leaderboard": Case(lambda n: prepare_command("leaderboard", write_records(n)), 10, "runs", True),
    **{
        f"read/{file_format}": Case(
            partial(prepare_read, file_format), 2000 if "csv" in file_format else 5000
        )
        for file_format in FORMATS
    },
    "read/from_arrays": Case(prepare_from_arrays, 5000),
    **{
        f"generate/{task}": Case(partial(prepare_generation, task), 5000)
        for task in ("m2-i", "m2-ii", "sim-rdn")
    },
    **{
        f"generate/sim-{family}": Case(partial(prepare_generation, f"sim-{family}"), 500)
        for family in ("plg", "plr", "ptn")
    },
    "data/make": Case(
        lambda n: prepare_call_with_output(tilenas.data.make, name="simulations.h5", samples=n), 30
    ),
    "data/show": Case(
        lambda n: prepare_call_with_output(tilenas.data.show, str(get_data_file("npz", n)[0]), name="a.png"),
        5000,
    ),
    "physics/count_modes": Case(
        lambda n: prepare_call_per_item(physics.count_modes, generate_m2_designs(n, 15)), 500
    ),
    "physics/mode_scaling": Case(lambda n: prepare_call(physics.mode_scaling, generate_m2_designs(n)), 2000),
    "physics/slope_and_offset": Case(
        lambda n: prepare_call(physics.slope_and_offset, generate_m2_designs(n)), 2000
    ),
    "physics/count_strips": Case(lambda n: prepare_call(physics.count_strips, generate_m2_designs(n)), 5000),
    "physics/reflect": Case(
        lambda n: prepare_call(physics.reflect, generate_designs(n), FREQUENCIES_GHZ), 30
    ),
    "physics/reflection_matrices": Case(
        lambda n: prepare_call(physics.reflection_matrices, generate_designs(n), FREQUENCIES_GHZ), 30
    ),
    "physics/decompose_peaks": Case(
        lambda n: prepare_call_per_item(physics.decompose_peaks, generate_spectra(n), FREQUENCIES_GHZ),
        3,
        "spectra",
    ),
    "physics/compress_spectra": Case(
        lambda n: prepare_call(physics.compress_spectra, generate_spectra(n), 16), 5000, "spectra"
    ),
    **{
        f"train/{model}": Case(
            partial(prepare_baseline, model), 100 if model in SLOW_MODELS else 1000, trains=True
        )
        for model in tilenas.BASELINES.entries
    },
    "search/lattice": Case(partial(prepare_training, "search", space="lattice"), 300, trains=True),
    "search/darts": Case(partial(prepare_training, "search", space="darts"), 300, trains=True),
    "search/estimator": Case(prepare_estimator, 300, trains=True),
    "run": Case(partial(prepare_training, "run"), 300, trains=True),
    "evaluate": Case(prepare_evaluation, 2000, trains=True),
    **{
        f"predict/{model}": Case(partial(prepare_prediction, model), 2000, trains=True)
        for model in ("search", "mlp", "forest")
    },
    **{
        f"export/{file_format}": Case(partial(prepare_export, file_format), 4, "channels", True)
        for file_format in ("json", "svg", "onnx", "pt2")
    },
    "probe": Case(prepare_probe, 100, "walks", True),
    "sweep/plan": Case(partial(prepare_sweep, dry_run=True), 20, "jobs", True),
    "leaderboard": Case(
        lambda n: prepare_call(tilenas.leaderboard.leaderboard, write_records(n)), 30, "runs", True
    ),
    "report": Case(
        lambda n: prepare_call_with_output(tilenas.report.report, write_records(n)), 5, "runs", True
    ),
}
# These take a minute each or write a 2 GB file, and so run only when named.
OPTIONAL_CASES = {
    "sweep/run": Case(prepare_sweep, 1, "jobs", True),
    "million/read": Case(partial(prepare_read, "npy"), 100_000),
    "million/train": Case(prepare_file_training, 100_000, trains=True),
    "million/predict": Case(partial(prepare_prediction, "mlp"), 100_000, trains=True),
}


def measure_case(name: str, cpu: bool) -> list[Measurement]:
    """Measure the small and then the large input; in that order, because peak memory never decreases."""
    case = (CASES | OPTIONAL_CASES)[name]
    usage_scopes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)

    def get_cpu_seconds() -> float:
        return sum(usage.ru_utime + usage.ru_stime for usage in map(resource.getrusage, usage_scopes))

    clock = get_cpu_seconds if cpu else time.perf_counter
    measurements = []
    for size in (case.small_size, case.small_size, 10 * case.small_size):
        workload = case.prepare(size)
        with tempfile.TemporaryDirectory(dir=".") as output_directory:
            start = clock()
            workload(Path(output_directory))
            seconds = clock() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        measurements.append(Measurement(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)))
    return measurements[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="cases or groups, such as read; by default all but million and sweep/run"
    )
    parser.add_argument("--list", action="store_true", help="name the cases")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a busy machine")
    options = parser.parse_args()
    all_cases = CASES | OPTIONAL_CASES
    if options.list:
        print("\n".join(all_cases))
        return
    selected_names = [] if options.names else list(CASES)
    for pattern in options.names:
        matches = [
            name for name in all_cases if fnmatch.fnmatch(name, pattern) or name.startswith(f"{pattern}/")
        ]
        selected_names += matches or parser.error(f"no case is called {pattern!r}; see --list")

    print(ROW_FORMAT.format("case", "small input", "small s", "10x s", "ratio", "small MiB", "10x MiB"))
    with tempfile.TemporaryDirectory(prefix="tilenas-") as working_directory, chdir(working_directory):
        os.environ["TILENAS_CACHE"] = str(Path("cache").resolve())
        # Those that need no torch go first, so that their memory does not include it.
        for name in sorted(dict.fromkeys(selected_names), key=lambda name: all_cases[name].trains):
            case = all_cases[name]
            for library in TRAINING_LIBRARIES if case.trains else ():
                importlib.import_module(library)
            small, large = run_in_subprocess(measure_case, name, options.cpu)
            times = f"{small.seconds:.3f}", f"{large.seconds:.3f}", f"{large.seconds / small.seconds:.1f}"
            runs_in_subprocess = name.startswith(
                ("start/", "sweep/run")
            )  # their memory is that of another process
            peaks = [
                "" if runs_in_subprocess else f"{measurement.peak_mib:.0f}" for measurement in (small, large)
            ]
            print(ROW_FORMAT.format(name, f"{case.small_size:,} {case.unit}", *times, *peaks), flush=True)


if __name__ == "__main__":
    main()
