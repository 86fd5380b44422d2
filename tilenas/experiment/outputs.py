"""Guards for the files that commands write on a user's behalf."""

from pathlib import Path

from tilenas.core.record import FITTED_KEYS_FILE, GENOTYPE_FILE, RECORD_FILE, Record
from tilenas.datasets.user.inputs import list_images, list_input_files
from tilenas.experiment.sources import resolve_sources
from tilenas.utils.errors import InputError

_MODEL_SUFFIXES = (".safetensors", ".skops")


def resolve_output_path(
    out: str | Path, default_name: str, record: Record, *inputs: str | Path, run_directory: Path
) -> Path:
    """Where to write: `out`, or `default_name` inside it if it is a directory.

    The files of any run, the record's data and the other `inputs` are never overwritten.
    """
    path = Path(out) / default_name if Path(out).is_dir() or str(out).endswith("/") else Path(out)
    resolved = path.resolve()
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file; choose another --out")
    belongs_to_run = resolved.name in (GENOTYPE_FILE, FITTED_KEYS_FILE) or resolved.suffix in _MODEL_SUFFIXES
    if resolved.name == RECORD_FILE or (belongs_to_run and (resolved.parent / RECORD_FILE).exists()):
        raise InputError(f"{path} is the name of a run's own file; choose another --out")
    if resolved.exists():
        sources = resolve_sources(record, run_directory)
        data = {*map(Path, inputs), *(file for source in sources for file in list_input_files(source))}
        data |= {image for directory in data if directory.is_dir() for image in list_images(directory)}
        if any(file.exists() and resolved.samefile(file) for file in data):
            raise InputError(f"{path} holds your data; choose another --out")
    return resolved if path.is_symlink() else path
