"""The `tilenas data` commands: list and show tasks, simulate metasurfaces, and fetch the real ones."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tilenas.datasets import TASKS, DataOptions, load_task
from tilenas.datasets.mechanical.constants import M1_ROW_COUNT, M1_SHAPE, M2_DEFAULT_K, M2_DEFAULT_SAMPLES
from tilenas.datasets.metasurface import sutd_links
from tilenas.datasets.metasurface.constants import (
    FAMILY_DESCRIPTIONS,
    FULL_POINTS,
    LABEL_POINTS,
    SIDE,
    SIMULATED_ROW_COUNTS,
    SUTD_ROW_COUNTS,
    Family,
)
from tilenas.physics.solver.settings import SolverSettings
from tilenas.utils.errors import InputError, require_positive
from tilenas.utils.limits import MAX_SAMPLES, require_at_most
from tilenas.utils.recipes import build_from_settings, make_unknown_name_error

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure

    from tilenas.core.task import Task
    from tilenas.drawing.samples import Spectra

PICTURE_SUFFIXES = (".png", ".svg", ".pdf")
MAX_PLOTTED_CLASSES = 10
logger = logging.getLogger("tilenas")


@dataclass(frozen=True)
class TaskListing:
    """A built-in task with its default options.

    Attributes:
        availability: How the data is obtained on first use.
    """

    task: str
    provenance: str
    design: str
    rows: int
    question: str
    availability: str


@dataclass(frozen=True)
class DatasetSummary:
    """A task as it was loaded.

    Attributes:
        sizes: Rows in each split.
        class_priors: For each class, its fraction of each split.
        notes: The range of a response; for SUTD-PRCM, a comparison with the paper and the solver.
    """

    task: str
    provenance: str
    design: str
    symmetries: tuple[str, ...]
    sizes: dict[str, int]
    class_priors: dict[str, dict[str, float]]
    picture: Path
    notes: list[str]


@dataclass(frozen=True)
class DataFile:
    """A simulated or downloaded file, with notes for the user."""

    path: Path
    provenance: str
    rows: int
    notes: list[str]


def list_tasks() -> list[TaskListing]:
    """List the built-in tasks, without loading or generating any."""
    simulated, published, layout_shape = [], [], _format_shape((SIDE, SIDE))
    for family, description in FAMILY_DESCRIPTIONS.items():
        question = f"where does a metasurface of {description} absorb most?"
        row_count = SIMULATED_ROW_COUNTS[family]
        simulated.append(
            TaskListing(f"sim-{family}", "simulated", layout_shape, row_count, question, "included")
        )
        row_count = SUTD_ROW_COUNTS[family]
        availability = "fetched" if sutd_links.find_fetched_archive(family) else "needs `data fetch`"
        published.append(
            TaskListing(f"sutd-{family}", "published", layout_shape, row_count, question, availability)
        )
    m1_size = _format_shape(M1_SHAPE), M1_ROW_COUNT
    m2_size = _format_shape((M2_DEFAULT_K, M2_DEFAULT_K)), M2_DEFAULT_SAMPLES
    return [
        TaskListing("m1", "exact", *m1_size, "do the blocks fit together?", "generated"),
        TaskListing("m2-i", "exact", *m2_size, "do zero modes grow with the tiling?", "generated"),
        TaskListing("m2-ii", "exact", *m2_size, "is there more than one other zero mode?", "generated"),
        *simulated,
        *published,
        TaskListing("mnist16", "published", "16x16", 70_000, "which digit is it?", "downloaded"),
    ]


def show(
    task: str, *, data: DataOptions | None = None, out: Path | None = None, per_class: int = 4
) -> DatasetSummary:
    """Give a task's sizes, classes or response and provenance, and draw some of its training rows.

    Args:
        task: A built-in task, a recipe or a data file.
        data: The task's options.
        out: The picture, as .png, .svg or .pdf; by default TASK-samples.png.
        per_class: How many designs to draw for each of the first ten classes, or for each output.
    """
    from tilenas.core.continuous import Regression
    from tilenas.drawing.responses import draw_response_figure
    from tilenas.utils.files import atomic_write_path

    if not 1 <= per_class <= 16:
        raise InputError(f"per_class must be from 1 to 16, got {per_class}")
    if out and Path(out).suffix.lower() not in PICTURE_SUFFIXES:
        raise InputError(f"the picture's name must end in {', '.join(PICTURE_SUFFIXES)}, got {out}")
    loaded_task = load_task(task, data)
    title, target = f"{loaded_task.name} ({loaded_task.provenance})", loaded_task.target
    class_priors: dict[str, dict[str, float]] = {}
    if isinstance(target, Regression):
        figure, notes = (
            draw_response_figure(loaded_task, target, title, per_class),
            _describe_response(loaded_task),
        )
    else:
        figure, notes = _draw_labelled_samples(loaded_task, title, per_class)
        class_priors = {
            name: {
                split_name: float(_has_label(split.labels, index).mean())
                for split_name, split in loaded_task.splits.items()
            }
            for index, name in enumerate(target.output_names)
        }
    picture = Path(out or f"{loaded_task.name}-samples.png")
    with atomic_write_path(picture) as temporary_path:
        figure.savefig(temporary_path)

    sizes = {split_name: len(split) for split_name, split in loaded_task.splits.items()}
    design = _format_shape(loaded_task.grid.shape)
    return DatasetSummary(
        loaded_task.name,
        loaded_task.provenance,
        design,
        loaded_task.grid.symmetries,
        sizes,
        class_priors,
        picture,
        notes,
    )


def make(
    out: Path,
    *,
    family: Family | None = None,
    samples: int | None = None,
    seed: int | None = None,
    layouts: Path | None = None,
    points: int = LABEL_POINTS,
    solver: SolverSettings | None = None,
) -> DataFile:
    """Simulate metasurfaces into an HDF5 file that works as a task. Repeat the command to resume it.

    Args:
        out: The file to write. One that holds anything else is never overwritten.
        family: Of the layouts to generate; rdn by default.
        samples: How many layouts to generate; 10,000 by default.
        seed: Of the generated layouts; 1 by default, because 0 gives those of the built-in tasks.
        layouts: A file of your own square layouts, with 1 for metal, instead of generated ones.
        points: How many frequencies to store, up to 1,001.
        solver: Substrate, pixel size, band and mesh; by default the SUTD-PRCM cell.
    """
    from tilenas.datasets.metasurface.layouts import generate_layouts
    from tilenas.datasets.metasurface.simulation_file import Simulation, simulate_to_file, validate_file_size

    require_positive(samples=samples)
    require_at_most(MAX_SAMPLES, samples=samples)
    settings = build_from_settings(SolverSettings, solver, "solver") if isinstance(solver, dict) else solver
    settings = settings or SolverSettings()
    generated_family = family or "rdn"
    if layouts is None:
        row_count = samples or 10_000
        validate_file_size(row_count, points)
        settings.validate_mesh_size(SIDE)
        pixels = generate_layouts(generated_family, row_count, 1 if seed is None else seed)
    elif (family, samples, seed) == (None, None, None):
        pixels = _read_layouts(Path(layouts))
    else:
        raise InputError(
            "family, samples and seed describe generated layouts, and cannot be combined with layouts"
        )
    family_name = "own" if layouts else generated_family
    resumed_count = simulate_to_file(Path(out), Simulation(pixels, family_name, points, settings))
    return DataFile(
        Path(out),
        "simulated",
        len(pixels),
        [f"{resumed_count:,} rows were already there"] if resumed_count else [],
    )


def fetch(
    task: str, *, release: sutd_links.Edition = "compact", url: str | None = None, retries: int = 3
) -> DataFile:
    """Download a family of the real SUTD-PRCM data into the cache, check it and read it.

    Args:
        task: sutd-rdn, sutd-plg, sutd-plr or sutd-ptn.
        release: compact has what the task needs and the authors' test rows (RDN: 51 MB); full has
            the complex spectra (8 GB for all four families).
        url: Another URL of the same zip, such as your own mirror.
        retries: Further attempts after a failed or damaged download.
    """
    import pooch

    from tilenas.datasets.metasurface import download
    from tilenas.datasets.metasurface.sutd import compare_with_paper
    from tilenas.datasets.metasurface.sutd_files import read_release
    from tilenas.datasets.metasurface.sutd_shards import find_shards

    if task not in (downloadable := [name for name in TASKS.entries if name.startswith("sutd-")]):
        raise make_unknown_name_error("download", task, downloadable)
    transports = {"compact": download.download_with_pooch, "full": download.download_with_gdown}
    if release not in transports:
        raise make_unknown_name_error("release", release, transports)
    if retries < 0:
        raise InputError(f"retries must not be negative, got {retries}")
    family = _parse_family(task)
    path, url = (
        sutd_links.get_archive_path(family, release),
        url or sutd_links.get_download_url(family, release),
    )
    download.download_zip(
        url, path, transports[release], retries, lambda archive: find_shards(archive, family)
    )
    if (expected_hash := sutd_links.SHA256.get((family, release))) and pooch.file_hash(
        str(path)
    ) != expected_hash:
        logger.warning("%s is an intact zip, but differs from the one copy whose checksum is known", path)
    rows = read_release(path, family)
    return DataFile(path, "published", len(rows.peaks), compare_with_paper(family, rows))


def _format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _parse_family(task: str) -> Family:
    return cast(Family, task.removeprefix("sutd-"))


def _read_layouts(path: Path) -> "np.ndarray":
    import numpy as np

    from tilenas.datasets.user.readers import Layout, read_blocks, to_canonical_dtype
    from tilenas.physics.solver.reflection import validate_layouts

    blocks = [
        to_canonical_dtype(block)
        for block in read_blocks(path, Layout(labelled=False))
        if block.role == "designs"
    ]
    if not sum(map(len, blocks)):
        raise InputError(f"{path} holds no layouts")
    return validate_layouts(np.concatenate(blocks))


def _has_label(labels: "np.ndarray", index: int) -> "np.ndarray":
    """The mask of the rows with a class, or with one of several labels."""
    return labels == index if labels.ndim == 1 else labels[:, index] == 1


def _draw_labelled_samples(task: "Task", title: str, per_class: int) -> tuple["Figure", list[str]]:
    """The figure of a few designs for each class or label that occurs, and notes on real data."""
    import numpy as np

    from tilenas.drawing.samples import draw_samples_figure

    rows_by_name = {
        name: rows
        for index, name in enumerate(task.classes[:MAX_PLOTTED_CLASSES])
        if len(rows := np.flatnonzero(_has_label(task.train.labels, index))[:per_class])
    }
    designs = task.train.designs[np.concatenate(list(rows_by_name.values()))]
    labels = np.repeat(range(len(rows_by_name)), list(map(len, rows_by_name.values())))
    spectra, notes = _compute_spectra(task, designs)
    return draw_samples_figure(designs, labels, list(rows_by_name), task.grid, title, spectra), notes


def _describe_response(task: "Task") -> list[str]:
    """What is predicted, and the range of each output over the training rows, or that of all if many."""
    labels, names = task.train.labels.reshape(len(task.train), -1), task.classes
    columns = (
        dict(zip(names, labels.T, strict=True)) if len(names) <= MAX_PLOTTED_CLASSES else {"values": labels}
    )
    ranges = [f"{name}: {values.min():.4g} to {values.max():.4g}" for name, values in columns.items()]
    return [f"predicting {task.target.description}", *ranges]


def _compute_spectra(task: "Task", designs: "np.ndarray") -> tuple["Spectra | None", list[str]]:
    """The curves to draw beside a metasurface task's designs, and notes on real data."""
    name = task.source["name"]
    is_published = name in TASKS.entries and name.startswith("sutd-")
    if not is_published and task.provenance != "simulated":
        return None, []

    import numpy as np

    from tilenas.datasets.metasurface import sutd
    from tilenas.datasets.metasurface.peak_rule import (
        find_simulated_peaks,
        get_frequencies,
        get_frequency_indices,
    )
    from tilenas.datasets.metasurface.simulation_file import read_complete_file
    from tilenas.drawing.samples import Curves, Spectra
    from tilenas.physics.solver.reflection import reflect

    settings = (
        SolverSettings() if name in TASKS.entries else read_complete_file(Path(name)).simulation.settings
    )
    frequencies_ghz, label_indices = (
        get_frequencies(FULL_POINTS, settings.band_ghz),
        get_frequency_indices(LABEL_POINTS),
    )
    simulated = 1 - np.abs(reflect(designs, frequencies_ghz, settings)[:, 0])
    absorption, stored, notes = simulated[:, label_indices], None, []
    if is_published:
        release = sutd.open_release(_parse_family(name), task.source.get("source"))
        rows = [(release.layouts == design).all((1, 2)).argmax() for design in designs]
        rms_error = np.sqrt(np.mean((absorption - release.absorption[rows]) ** 2))
        notes = sutd.compare_with_paper(_parse_family(name), release)
        notes.append(
            f"the simulated curves in the picture differ from the stored ones by {rms_error:.3f} RMS"
        )
        absorption, peak_indices = release.absorption[rows], release.peaks[rows]
        stored = Curves(frequencies_ghz[label_indices], absorption)
    else:
        peak_indices = find_simulated_peaks(absorption)
    peak_points = np.column_stack(
        [frequencies_ghz[label_indices][peak_indices], absorption[np.arange(len(designs)), peak_indices]]
    )
    return Spectra(Curves(frequencies_ghz, simulated), peak_points, stored), notes
