"""Label a file of designs with a trained model, a block of rows at a time."""

import csv
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tilenas.core.record import Record, find_run
from tilenas.datasets import DataOptions, DataSpec
from tilenas.datasets.options import build_options, check_options, get_given_options
from tilenas.datasets.user.inputs import is_data_file, list_input_files
from tilenas.experiment.outputs import resolve_output_path
from tilenas.utils.files import atomic_write_path
from tilenas.utils.progress import track_progress
from tilenas.utils.text import escape_spreadsheet_text

if TYPE_CHECKING:
    import numpy as np

    from tilenas.datasets.user.readers import Block

_INHERITED_OPTIONS = ("designs", "labels", "channels", "sheet")  # from the run, where they fit the file


def predict(
    run: str | Path,
    file: str | Path,
    *,
    out: str | Path = ".",
    data: DataSpec = None,
    device: str = "auto",
    plugins: Sequence[str | Path] = (),
) -> Path:
    """Write the label and the class probabilities of each design in a file, as CSV.

    Args:
        run: The directory of a finished run, or one with only one searched run below it.
        file: Designs in any format that a task may have; labels in it are ignored.
        out: The CSV file, or a directory for FILE-predictions.csv.
        data: How to read the file: designs, labels, channels, channel_files, ids, sheet, encoding and
            decimal apply.
        device: auto, cpu or cuda.
        plugins: The Python files that the run was made with, if any.

    Returns:
        The CSV file, which has the columns row (from 0), label and p(CLASS) for each class.
        For an image directory, a last column has the file names.
    """
    from tilenas.datasets.user.readers import validate_designs
    from tilenas.experiment import load_model

    run_directory = find_run(run)
    record = Record.load(run_directory)
    settings = check_options(get_given_options(data), "predict", "predict data")
    inputs = [Path(file), *list_input_files(settings)]
    has_images = Path(file).is_dir()
    stem = Path(file).resolve().name if has_images else Path(Path(file).name.removesuffix(".gz")).stem
    output_path = resolve_output_path(
        out, f"{stem}-predictions.csv", record, *inputs, run_directory=run_directory
    )
    blocks = _open_design_blocks(Path(file), record, build_options(settings))
    model = load_model(run_directory, plugins, device)
    row_indices, percent = itertools.count(), 0
    with (
        atomic_write_path(output_path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as text,
        track_progress("predicting", 100) as advance,
    ):
        writer = csv.writer(text, lineterminator="\n")
        for block_index, block in enumerate(blocks):
            decoded = model.decode(validate_designs(block, model.grid))
            columns = dict(model.target.tabulate(decoded, model.decoder))
            if has_images and block.ids is not None:
                columns["file"] = block.ids
            if block_index == 0:
                writer.writerow(["row", *map(escape_spreadsheet_text, columns)])
            indices = itertools.islice(row_indices, len(decoded))
            writer.writerows(zip(indices, *map(_format_column, columns.values()), strict=True))
            advance(step := max(0, int(100 * block.progress) - percent))
            percent += step
    return output_path


def _format_column(column: "np.ndarray") -> list[str]:
    values = column.tolist()
    if column.dtype.kind in "OU":
        escaped = {text: escape_spreadsheet_text(text) for text in set(values)}
        return [escaped[text] for text in values]
    return [f"{value:.7g}" for value in values]


def _open_design_blocks(file: Path, record: Record, options: DataOptions) -> Iterator["Block"]:
    """The file's designs. Its first block is read at once, so that an invalid file fails early."""
    from tilenas.datasets.user.readers import Layout, read_blocks
    from tilenas.datasets.user.run_layout import find_label_position, resolve_layout

    source = record.task.source
    layout = Layout(
        **vars(dataclasses.replace(options, labels=None) if is_data_file(options.labels) else options),
        labelled=False,
        expected_shape=record.task.grid.shape,
        is_streaming=True,
        label_position=find_label_position(source),
    )
    hints = {
        name: source[name]
        for name in _INHERITED_OPTIONS
        if name in source and getattr(options, name) is None and not is_data_file(source[name])
    }
    return read_blocks(file, resolve_layout(file, layout, build_options(hints)))
