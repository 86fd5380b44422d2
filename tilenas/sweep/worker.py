"""The entry point of a local job's process: `python -m tilenas.sweep.worker JOB_PATH RESULT_PATH`."""

import json
import pickle
import signal
import sys
from pathlib import Path

from tilenas.utils.files import atomic_write_path


def execute_job(job_path: Path, result_path: Path) -> None:
    """Run the job that the parent process pickled, and write its failure message or null as JSON."""
    # SIGTERM unwinds like Ctrl-C, so that temporary files and locks are released.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    failure = pickle.loads(job_path.read_bytes())()
    with atomic_write_path(result_path) as temporary_path:
        temporary_path.write_text(json.dumps(failure), encoding="utf-8")


if __name__ == "__main__":
    execute_job(*map(Path, sys.argv[1:]))
