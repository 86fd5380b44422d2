import importlib.util
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import tilenas
from tilenas.core.symmetry import get_views, transform_designs
from tilenas.export import export
from tilenas.utils.errors import InputError

RNG = np.random.default_rng(0)
TILES = RNG.choice([0, 1, 4], size=(300, 5, 5))
GREY = RNG.normal(3, 2, size=(300, 2, 6, 5))

# Reads each model as a user without tilenas would, and answers at batch sizes 1 and 37.
STANDALONE_SCRIPT = """
import json, sys
from pathlib import Path
sys.modules["tilenas"] = None
import numpy as np, onnxruntime, torch

for path in [*Path().glob("*.onnx"), *Path().glob("*.pt2")]:
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        about = json.loads(session.get_modelmeta().custom_metadata_map["tilenas.json"])
        model = lambda batch: session.run(["probabilities"], {"designs": batch})[0]
    else:
        extra = {"tilenas.json": ""}
        module = torch.export.load(path, extra_files=extra).module()
        about = json.loads(extra["tilenas.json"])
        model = lambda batch: module(torch.from_numpy(batch)).detach().numpy()
    stack = np.load(path.with_suffix(".npy"))
    for size in (1, 37):
        designs = stack[0] if size == 1 else np.concatenate(stack)
        p = np.concatenate([model(designs[at : at + size]) for at in range(0, len(designs), size)])
        indices = (p / about["class_thresholds"]).argmax(1)
        assert about["threshold"] is None or (indices == (p[:, 1] > about["threshold"])).all()
        np.savez(f"{path}-{size}.npz", p=p, labels=np.array(about["classes"])[indices])
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tiny_budget):
    """name -> (task, run directory)."""
    common = {"budget": tiny_budget, "out": tmp_path_factory.mktemp("runs")}
    tiled = tilenas.from_arrays(
        TILES,
        np.where(TILES.mean((1, 2)) > 1.8, "stiff", "soft"),
        periodic=True,
        symmetries=["quarter-turn", "mirror-up-down"],
    )
    grey = tilenas.from_arrays(GREY, GREY[:, 0].mean((1, 2)), quantiles=[0.3, 0.6], symmetries=["half-turn"])
    trained = {
        "lattice": (tiled, tilenas.search(tiled, space="lattice", **common)),
        "darts": (grey, tilenas.search(grey, space="darts", **common)),
        "mlp": (tiled, tilenas.train(tiled, "mlp", **common)),
        "majority": (tiled, tilenas.train(tiled, "majority", **common)),
    }
    return {name: (task, next(iter(records))) for name, (task, records) in trained.items()}


@pytest.fixture(scope="module")
def export_directory(runs, tmp_path_factory):
    """The directory in which a process that cannot import tilenas has run the exported networks."""
    directory = tmp_path_factory.mktemp("exported")
    for name in ("lattice", "darts", "mlp"):
        task, run = runs[name]
        group, test = get_views(task.grid), task.test.designs
        copies = [
            transform_designs(test, task.grid, group, np.full(len(test), view))
            for view in range(len(group.cells))
        ]
        np.save(directory / f"{name}.npy", np.array(copies, np.float32))
        for kind in ("onnx", "pt2"):
            export(run, out=directory / f"{name}.{kind}")
    subprocess.run([sys.executable, "-c", STANDALONE_SCRIPT], cwd=directory, check=True)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["onnx", "pt2"])
@pytest.mark.parametrize("name", ["lattice", "darts", "mlp"])
class TestWithoutTilenas:
    @pytest.mark.parametrize("batch", [1, 37])
    def test_the_test_predictions_are_reproduced(self, runs, export_directory, name, kind, batch):
        task, run = runs[name]
        model, count = tilenas.load_model(run), len(task.test)
        outputs = np.load(export_directory / f"{name}.{kind}-{batch}.npz")
        assert outputs["p"][:count] == pytest.approx(model.predict_proba(task.test.designs), abs=1e-5)
        predicted = np.array([task.classes.index(label) for label in outputs["labels"][:count]])
        assert confusion_matrix(task.test.labels, predicted).tolist() == model.record.test.confusion

    def test_the_file_holds_no_local_path(self, export_directory, name, kind):
        assert tilenas.__path__[0].encode() not in (export_directory / f"{name}.{kind}").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["onnx", "pt2"])
@pytest.mark.parametrize(("name", "copies"), [("lattice", 8), ("darts", 2)])
def test_symmetry_pooling_is_inside_the_file(export_directory, name, copies, kind):
    probabilities = np.load(export_directory / f"{name}.{kind}-37.npz")["p"]
    by_view = probabilities.reshape(copies, -1, probabilities.shape[1])
    assert np.ptp(by_view, axis=0).max() < 1e-5 < np.ptp(by_view, axis=1).max() / 10


def test_the_exporter_says_nothing(runs, tmp_path, capfd, caplog, recwarn):
    export(runs["mlp"][1], "onnx", tmp_path)
    assert capfd.readouterr() == ("", "") and not recwarn
    assert all(record.levelname == "DEBUG" for record in caplog.records)


def test_the_genotype_is_drawn_and_carries_over_to_another_task(runs, tmp_path, tiny_budget):
    run = runs["lattice"][1]
    assert ElementTree.parse(export(run, "svg", tmp_path)).getroot().tag.endswith("svg")
    genotype = export(run, out=tmp_path / "found.json")
    [record] = tilenas.train(runs["darts"][0], str(genotype), budget=tiny_budget, out=tmp_path).values()
    assert record.genotype == tilenas.Record.load(run).genotype and len(record.test.confusion) == 3


@pytest.mark.parametrize("name", ["record.json", "genotype.json", "weights.safetensors"])
def test_a_runs_own_files_are_never_overwritten(runs, tmp_path, name):
    own = runs["darts"][1] / name
    (tmp_path / "link").symlink_to(own)
    for out in (own, tmp_path / "link"):
        with pytest.raises(InputError, match="a run's own file"):
            export(runs["lattice"][1], "json", out)


@pytest.mark.parametrize(
    ("name", "kind", "out", "message"),
    [
        ("majority", "onnx", "m", "majority is not a network.*tilenas predict"),
        ("mlp", "svg", "m", "mlp has no genotype"),
        ("mlp", None, "m.bin", "--format must be one of json, svg, onnx, pt2"),
        ("mlp", "onnx", "m.pt2", "ends in .pt2"),
    ],
)
def test_what_cannot_be_exported_is_refused(runs, tmp_path, name, kind, out, message):
    with pytest.raises(InputError, match=message):
        export(runs[name][1], kind, tmp_path / out)
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(runs, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert importlib.util.find_spec("onnxscript") is None
    with pytest.raises(InputError, match=r"pip install 'tilenas\[onnx\]'"):
        export(runs["mlp"][1], "onnx", tmp_path)
