"""tilenas works with exactly the declared lower bounds, apart from those of torch and torchvision."""

import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from paths import ROOT

# Runs with the pinned packages first on sys.path; its arguments are the pins.
PROGRAM = """
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np, onnxruntime, pandas as pd
from packaging.version import Version
from PIL import Image

import tilenas
from tilenas.cli import main

for pin in sys.argv[1:]:
    name, expected = pin.split("==")
    assert Version(version(name.partition("[")[0])) == Version(expected), pin

designs = np.random.default_rng(0).integers(0, 2, (200, 6, 6), "u1")
labels = (designs[:, :3].sum((1, 2)) > 9).astype(int)
np.savez("designs.npz", x=designs, y=labels)
for model in ("forest", "boosted-trees", "mlp"):
    assert main(["train", "designs.npz", "--model", model, "--budget", "smoke", "--out", model]) == 0
    assert (tilenas.load_model(model).predict(designs) == labels).mean() > 0.6, model

assert main(["export", "mlp", "--out", "model.onnx"]) == 0
(probabilities,) = onnxruntime.InferenceSession("model.onnx").run(None, {"designs": designs.astype("f4")})
np.testing.assert_allclose(probabilities, tilenas.load_model("mlp").predict_proba(designs), atol=1e-4)
assert main(["leaderboard", "."]) == main(["report", "."]) == 0

table = pd.DataFrame(designs.reshape(200, -1)).add_prefix("p").assign(label=labels)
table.to_excel("designs.xlsx", index=False)
table.to_parquet("designs.parquet")
for index, (design, label) in enumerate(zip(designs, labels)):
    Path(f"images/{label}").mkdir(parents=True, exist_ok=True)
    Image.fromarray(255 * design).save(f"images/{label}/{index}.png")
for path in ("designs.xlsx", "designs.parquet", "images"):
    task = tilenas.load_task(path)
    assert (task.grid.shape, len(task.train) + len(task.validation) + len(task.test)) == ((6, 6), 200), path
"""


def read_lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [
        requirement.replace(">=", "==")
        for requirement in project["dependencies"] + project["optional-dependencies"]["onnx"]
        if Requirement(requirement).name not in ("torch", "torchvision")
    ]


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the oldest packages have no wheels for this Python")
def test_the_lower_bounds_train_load_export_and_read(tmp_path):
    pins, site_directory = read_lower_bounds(), tmp_path / "site"
    install = ["install", "--quiet", "--only-binary=:all:", "--no-compile", "--no-warn-conflicts"]
    subprocess.run([sys.executable, "-m", "pip", *install, "--target", site_directory, *pins], check=True)
    assert not (site_directory / "torch").exists()
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(site_directory), str(ROOT)]),
        "NUMBA_CACHE_DIR": str(tmp_path / "numba"),
    }
    working_directory = tmp_path / "work"
    working_directory.mkdir()
    subprocess.run([sys.executable, "-c", PROGRAM, *pins], cwd=working_directory, env=environment, check=True)
