"""Run directories. Task, settings and seed name the directory, so a change never resumes an old run."""

import hashlib
import json
import logging
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

import tilenas
from tilenas.core.formats import Document
from tilenas.core.record import RECORD_FILE, Record, TaskSummary
from tilenas.utils.errors import InputError
from tilenas.utils.files import PARTIAL_PREFIX

WORK_DIRECTORY = "unfinished"
logger = logging.getLogger("tilenas")


def get_run_directory(
    output_directory: Path, task: TaskSummary, model: str, settings: Document, seed: int
) -> Path:
    """OUT/task/model-seedN-digest. The digest covers tilenas's version, with which methods change."""
    identity = [task.hash, model, settings, tilenas.__version__]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return output_directory / _to_file_name(task.name) / f"{_to_file_name(model)}-seed{seed}-{digest[:8]}"


def check_output_directory(out: str | Path) -> Path:
    """Raise `InputError` unless runs can be written below `out`, which need not exist yet."""
    absolute = Path(out).absolute()
    try:
        tempfile.TemporaryFile(dir=next(filter(Path.exists, (absolute, *absolute.parents)))).close()
    except OSError as error:
        raise InputError(f"cannot write runs to {out}: {error.strerror}") from error
    return Path(out)


def load_or_execute_run(run_directory: Path, execute: Callable[[], Record]) -> Record:
    """The record in `run_directory`; `execute` runs, under a lock, only if there is none."""
    record_path, work_directory = run_directory / RECORD_FILE, run_directory / WORK_DIRECTORY
    if record_path.exists() and not work_directory.exists():
        logger.info("reusing %s", run_directory)
        return Record.load(run_directory)
    run_directory.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(run_directory / ".lock", timeout=0):
            if not record_path.exists():
                logger.info("%s %s", "continuing" if work_directory.exists() else "starting", run_directory)
                for partial_file in list(run_directory.rglob(f"{PARTIAL_PREFIX}*")):
                    partial_file.unlink()
                work_directory.mkdir(exist_ok=True)
                execute().save(run_directory)
            shutil.rmtree(work_directory, ignore_errors=True)
    except Timeout as error:
        raise InputError(f"another process is writing the run {run_directory}") from error
    return Record.load(run_directory)


def _to_file_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip("-.")[:60] or "unnamed"
