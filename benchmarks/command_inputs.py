"""The input files and runs of commands.py. Each is created once, in a separate process."""

import dataclasses
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

import tilenas
from tilenas.core.budget import BUDGETS, Budget, StageLimits
from tilenas.core.record import Record, find_run

FORMATS = ("npy", "npz", "h5", "mat", "csv", "grey.csv", "digits.txt")


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call in a forked process, which has the imports already and whose peak memory is its own."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def generate_designs(count: int, side: int = 16) -> np.ndarray:
    return np.random.default_rng(0).integers(2, size=(count, side, side), dtype=np.uint8)


def compute_labels(designs: np.ndarray) -> np.ndarray:
    return (designs.mean((1, 2)) > 0.5).astype(np.int64)


def build_budget(rows: int) -> Budget:
    """Every stage makes about one pass over the rows, so that the work grows with them."""
    limits = StageLimits(steps=10**6, multiply_adds=2e7 * rows, epochs=1)
    stages = dict.fromkeys(("search", "trial", "training", "baseline"), limits)
    return dataclasses.replace(BUDGETS["smoke"], samples=None, augmented_rows=rows, trees=10, **stages)


def get_data_file(file_format: str, count: int, side: int = 16) -> tuple[Path, dict[str, str]]:
    """A file of designs, and the options that load it. Arrays are float64, as users tend to save them."""
    path = Path(f"{count}-{side}.{file_format}")
    if not path.exists():
        run_in_subprocess(_write_data, path, file_format, count, side)
    return path, {"labels": f"labels-{path}"} if file_format == "npy" else {}


def _write_data(path: Path, file_format: str, count: int, side: int) -> None:
    designs = generate_designs(count, side)
    labels, flat = compute_labels(designs), designs.reshape(count, -1)
    if file_format == "npy":
        stored = np.lib.format.open_memmap(path, "w+", np.float64, designs.shape)
        stored[:] = designs
        np.save(f"labels-{path}", labels)
    elif file_format == "npz":
        np.savez(path, x=designs.astype(float), y=labels)
    elif file_format == "h5":
        with h5py.File(path, "w") as file:
            file.update({"x": designs.astype(float), "y": labels})
    elif file_format == "mat":
        scipy.io.savemat(path, {"x": designs.transpose(1, 2, 0).astype(float), "y": labels})
    elif file_format == "csv":
        np.savetxt(path, np.c_[flat, labels], "%d", ",")
    elif file_format == "grey.csv":
        np.savetxt(path, np.c_[flat * np.random.default_rng(1).random(flat.shape), labels], "%.4g", ",")
    else:
        rows = zip(flat + ord("0"), labels, strict=True)
        path.write_text("".join(f"{row.tobytes().decode()} {label}\n" for row, label in rows))


def get_trained_run(model: str, width: int = 8, task: str | None = None) -> Path:
    """A finished baseline, or with "search" a lattice network of this width; by default on 16x16 designs."""
    directory = Path(f"run-{model}-{width}-{task}")
    if not directory.exists():
        run_in_subprocess(_train_model, model, width, task or str(get_data_file("npz", 300)[0]), directory)
    return find_run(directory)


def _train_model(model: str, width: int, task: str, directory: Path) -> None:
    common = {
        "budget": dataclasses.replace(build_budget(300), samples=4000),
        "out": directory,
        "device": "cpu",
    }
    if model == "search":
        tilenas.search(task, space={"name": "lattice", "width": width}, **common)
    else:
        tilenas.train(task, model, **common)


def write_records(count: int) -> Path:
    """Write `count` records, five seeds for each model, and return their directory."""
    directory, record = Path(f"records-{count}"), Record.load(get_trained_run("search"))
    for index in range(count):
        copy = dataclasses.replace(record, model=f"model-{index // 5}", seed=index % 5)
        copy.save(directory / str(index))
    return directory
