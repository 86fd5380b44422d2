"""A run's architecture or trained network as a file that needs nothing of tilenas."""

import importlib.util
import io
import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from tilenas.core.formats import FORMAT_VERSIONS
from tilenas.core.record import Record, find_run
from tilenas.experiment.outputs import resolve_output_path
from tilenas.utils.errors import InputError
from tilenas.utils.files import atomic_write_path

if TYPE_CHECKING:
    from torch.export import ExportedProgram

Format = Literal["json", "svg", "onnx", "pt2"]

METADATA_KEY = "tilenas.json"


def export(
    run: str | Path,
    format: Format | None = None,
    out: str | Path = ".",
    *,
    plugins: Sequence[str | Path] = (),
) -> Path:
    """Write a run's genotype, its drawing, or its trained network.

    Args:
        run: The directory of a finished run, or one with only one searched run below it.
        format: json (the genotype), svg (its drawing), onnx or pt2 (torch.export); by default the
            suffix of --out.
        out: The file, or a directory for one that is named after the run.
        plugins: The Python files that the run was made with, if any.

    Returns:
        The file.
    """
    kind = _choose_format(format, Path(out))
    run_directory = find_run(run)
    record = Record.load(run_directory)
    output_path = resolve_output_path(
        out, f"{run_directory.resolve().name}.{kind}", record, run_directory=run_directory
    )
    if kind in ("onnx", "pt2"):
        _write_network(kind, run_directory, record, plugins, output_path)
    elif record.genotype is None:
        raise InputError(f"{record.model} has no genotype to write as {kind}; only cell networks have one")
    elif kind == "json":
        record.genotype.save(output_path)
    else:
        from tilenas.drawing.network import genotype_svg

        with atomic_write_path(output_path) as temporary_path:
            temporary_path.write_text(genotype_svg(record.genotype), encoding="utf-8")
    return output_path


def _choose_format(given: str | None, out: Path) -> str:
    known = get_args(Format)
    suffix = out.suffix[1:].lower()
    kind = given or suffix
    if kind not in known:
        raise InputError(f"--format must be one of {', '.join(known)}" + f", got {given!r}" * bool(given))
    if suffix in known and suffix != kind:
        raise InputError(f"--format is {kind}, but {out} ends in .{suffix}")
    return kind


def _write_network(
    kind: str, run_directory: Path, record: Record, plugins: Sequence[str | Path], output_path: Path
) -> None:
    import torch

    from tilenas.experiment import load_model
    from tilenas.training.predictor import DecodingPredictor

    model = load_model(run_directory, plugins)
    predictor = getattr(model.estimator, "predictor", None)
    if predictor is None:
        raise InputError(f"{record.model} is not a network, so it has no {kind} form; use tilenas predict")
    if kind == "onnx" and not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise InputError("ONNX export needs the onnx extra: pip install 'tilenas[onnx]'")
    # A batch of 1 would be taken for a constant.
    example = torch.zeros(2, *record.task.grid.shape, dtype=torch.float32)
    with _suppress_warnings(), atomic_write_path(output_path) as temporary_path:
        program = torch.export.export(
            DecodingPredictor(predictor, model.decoder).eval(),
            (example,),
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
        )
        (_save_onnx if kind == "onnx" else _save_pt2)(program, record, temporary_path)


def _save_pt2(program: "ExportedProgram", record: Record, path: Path) -> None:
    import torch

    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds paths of the exporting computer
    # In memory first, because torch's own writer reports a full disk as an internal error.
    buffer = io.BytesIO()
    torch.export.save(program, buffer, extra_files={METADATA_KEY: _format_metadata(record)})
    path.write_bytes(buffer.getbuffer())


def _save_onnx(program: "ExportedProgram", record: Record, path: Path) -> None:
    import torch
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    converted = torch.onnx.export(
        program,
        input_names=["designs"],
        output_names=[record.task.target.export_output_name],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    assert converted is not None
    ClearMetadataAndDocStringPass()(converted.model)  # its stack traces hold paths of the exporting computer
    converted.model.metadata_props[METADATA_KEY] = _format_metadata(record)
    path.write_bytes(converted.model_proto.SerializeToString())


def _format_metadata(record: Record) -> str:
    """The JSON that a reader needs to turn the network's output into the predictions of tilenas."""
    task = record.task
    return json.dumps(
        {
            "format": "tilenas-model",
            "version": FORMAT_VERSIONS["export"],
            **task.target.get_export_metadata(record.decoder),
            "shape": task.grid.shape,
            "tiles": task.grid.tiles,
            "model": record.model,
            "task": task.name,
            "task_hash": task.hash,
            "provenance": task.provenance,
        }
    )


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """The exporters warn about their own internals, which a user can do nothing about."""
    disabled_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled_level)
