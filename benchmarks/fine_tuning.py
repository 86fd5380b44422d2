"""Test MSE on real CST spectra of one lattice network, fine-tuned from simulated spectra and from scratch.

    python benchmarks/fine_tuning.py FILE

FILE is an .npz with 16x16 layouts, |r_xx| as abs_rxx at 128 frequencies from 2 to 12 GHz, and a split.
One pre-training serves all seeds. Finished runs in --out are reused.
"""

import argparse
from pathlib import Path
from statistics import fmean

import numpy as np

import tilenas

GENOTYPE = "sim-rdn-standard"
FAMILY_SIZES = {"sim-rdn": 118_000, "sim-plg": 12_000, "sim-plr": 18_000, "sim-ptn": 12_000}
SPECTRUM_OPTIONS = {
    "target": "regression",
    "spectrum": "reflection",
    "frequencies": [2, 12],
    "thresholds": [8.53],
    "symmetries": ["mirror-up-down", "mirror-left-right"],
}


def pretrain(step_count: int, output_directory: Path) -> Path:
    """Train on the simulated |r_xx| of all four families, and return the run's directory."""
    splits = [
        tilenas.load_task(name, {"samples": size, "target": "regression"}).train
        for name, size in FAMILY_SIZES.items()
    ]
    designs = np.concatenate([split.designs for split in splits])
    absorption = np.concatenate([split.labels for split in splits])
    task = tilenas.from_arrays(designs, 1 - absorption, name="simulated-families", **SPECTRUM_OPTIONS)
    model = {"name": GENOTYPE, "batch_size": 128}
    budget = {"name": "quick", "training": {"steps": step_count}}
    ((run_directory, record),) = tilenas.train(task, model, budget=budget, out=output_directory).items()
    print(f"pre-training: simulated test MSE {record.test.mse:.2e} in {record.seconds:.0f} s", flush=True)
    return run_directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--steps", type=int, default=5000, help="of the pre-training")
    parser.add_argument("--out", type=Path, default=Path("runs/fine-tuning"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    parent = pretrain(arguments.steps, arguments.out)
    task = tilenas.load_task(str(arguments.file), {"labels": "abs_rxx", **SPECTRUM_OPTIONS})
    common = {"seed": arguments.seeds, "out": arguments.out}
    fine_tuned = tilenas.train(task, init=parent, **common).values()
    # The same choice among three learning rates that fine-tuning gets.
    model = {
        "name": GENOTYPE,
        "learning_rates": next(iter(fine_tuned)).settings["retraining"]["learning_rates"],
    }
    from_scratch = tilenas.train(task, model, **common).values()
    means = []
    for name, runs in (("fine-tuned", fine_tuned), ("from scratch", from_scratch)):
        means.append(fmean(run.test.mse for run in runs))
        errors = ", ".join(f"{run.test.mse:.2e} on {run.test.size} rows" for run in runs)
        print(f"{name}: MSE {means[-1]:.2e} ({errors})")
    print(f"ratio {means[0] / means[1]:.2f}")


if __name__ == "__main__":
    main()
