"""CPU time to load each file form at a typical size and at ten times that size.

Run `python benchmarks/file_forms.py [ROWS]`. Designs are binary and 16x16.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tilenas import load_task

Source = dict[str, str | list[str]]

REPEATS = 3
FORMS: dict[str, Source] = {
    "PNG, class directories": {"name": "images"},
    "PNG, labels table": {"name": "images", "labels": "labels.csv"},
    ".xlsx": {"name": "table.xlsx"},
    ".parquet": {"name": "table.parquet"},
    ".csv.gz": {"name": "table.csv.gz"},
    ".zip": {"name": "table.zip"},
    "channel files": {"name": "first.npz", "channel_files": ["second.npy"]},
}


def write_inputs(row_count: int) -> None:
    """Write every form into the working directory."""
    rng = np.random.default_rng(0)
    designs, labels = (
        rng.integers(2, size=(row_count, 16, 16), dtype=np.uint8),
        rng.integers(2, size=row_count),
    )
    for index, (design, label) in enumerate(zip(designs, labels, strict=True)):
        Path("images", str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(255 * design).save(f"images/{label}/{index}.png")
    names = [f"{index}.png" for index in range(row_count)]
    pd.DataFrame({"file": names, "label": labels}).to_csv("labels.csv", index=False)
    table = pd.DataFrame(designs.reshape(row_count, -1)).add_prefix("p").assign(label=labels)
    table.to_excel("table.xlsx", index=False)
    table.to_parquet("table.parquet")
    for name in ("table.csv.gz", "table.zip"):
        table.to_csv(name, index=False)
    np.savez("first.npz", x=designs, y=labels)
    np.save("second.npy", designs[::-1])


def measure_load_seconds(source: Source, directory: str) -> float:
    with contextlib.chdir(directory):
        start = time.process_time()
        load_task(source)
        return time.process_time() - start


def main(row_count: int) -> None:
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        for directory, count in ((small, row_count), (large, 10 * row_count)):
            with contextlib.chdir(directory):
                write_inputs(count)
        print(f"{'form':24}{row_count:>9,} rows{10 * row_count:>9,} rows   ratio")
        for name, source in FORMS.items():
            seconds = [
                [measure_load_seconds(source, input_directory) for input_directory in (small, large)]
                for _ in range(REPEATS)
            ]
            base_seconds, tenfold_seconds = np.min(seconds, axis=0)
            print(
                f"{name:24}{base_seconds:12.3f} s{tenfold_seconds:12.3f} s"
                f"{tenfold_seconds / base_seconds:8.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
