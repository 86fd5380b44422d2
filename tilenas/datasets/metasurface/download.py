"""Zip downloads that are retried, and that get their final name only once they have been checked."""

import logging
import time
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import gdown
import pooch
from filelock import FileLock
from gdown.exceptions import DownloadError

from tilenas.utils.errors import InputError
from tilenas.utils.progress import Advance, track_progress

TIMEOUT_SECONDS = 60
INITIAL_BACKOFF_SECONDS = 2.0
# gdown has no exception type for these. After any other error the partial file is still usable.
_RESUME_ERROR_MESSAGES = ("did not honor the requested byte range", "multiple temporary files")
logger = logging.getLogger("tilenas")


class DownloadProgress(ExitStack):
    """Shows a download's progress once its size is known. pooch uses it as a tqdm bar."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.total, self.completed_bytes = name, 0, 0
        self.advance: Advance | None = None

    def set_completed(self, completed_bytes: int, total: int | None) -> None:
        """Report that `completed_bytes` bytes have arrived."""
        if total:
            self.advance = self.advance or self.enter_context(
                track_progress(f"downloading {self.name}", total)
            )
            self.advance(min(completed_bytes, total) - self.completed_bytes)
            self.completed_bytes = min(completed_bytes, total)

    def update(self, byte_count: int) -> None:
        """Report that `byte_count` more bytes have arrived."""
        self.set_completed(self.completed_bytes + byte_count, self.total)

    def reset(self) -> None:
        """pooch resets its bar only to fill it, which `update` does anyway."""


Transport = Callable[[str, Path, DownloadProgress], None]


def download_with_pooch(url: str, target: Path, download_progress: DownloadProgress) -> None:
    """Download `url` to `target` with one HTTP request."""
    pooch.HTTPDownloader(download_progress, chunk_size=1 << 18, timeout=TIMEOUT_SECONDS)(url, target, None)


def download_with_gdown(url: str, target: Path, download_progress: DownloadProgress) -> None:
    """Download past Google Drive's confirmation page; resume a partial file, or restart if that fails."""
    start_download = partial(
        gdown.download,
        url,
        str(target),
        quiet=True,
        use_cookies=False,
        resume=True,
        progress=download_progress.set_completed,
        timeout=TIMEOUT_SECONDS,
    )
    try:
        start_download()
    except DownloadError as error:
        if not any(message in str(error) for message in _RESUME_ERROR_MESSAGES):
            raise
        logger.info("the partial download cannot be resumed; restarting from byte 0")
        for partial_file in target.parent.glob(f"{target.name}*.part"):
            partial_file.unlink()
        start_download()


def download_zip(
    url: str, path: Path, transport: Transport, retries: int, validate_contents: Callable[[Path], object]
) -> None:
    """Download the zip to `path` unless it exists. `validate_contents` may reject an intact zip."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unchecked_path = path.with_suffix(".unchecked")
    with FileLock(path.with_suffix(".lock")):
        attempt = 0
        while not path.exists():
            try:
                with DownloadProgress(path.name) as download_progress:
                    transport(url, unchecked_path, download_progress)
                _validate_zip(unchecked_path)
            except (OSError, DownloadError, zipfile.BadZipFile, zlib.error, EOFError) as error:
                cause = " ".join(str(error).split())
                if attempt == retries:
                    raise InputError(
                        f"could not download {url}: {cause}; try later, or get it with a browser and "
                        "name it with --data.source"
                    ) from error
                logger.warning("the download failed (%s); trying again", cause)
                time.sleep(min(INITIAL_BACKOFF_SECONDS * 2**attempt, TIMEOUT_SECONDS))
                attempt += 1
            else:
                validate_contents(unchecked_path)
                unchecked_path.replace(path)
            finally:
                unchecked_path.unlink(missing_ok=True)


def _validate_zip(path: Path) -> None:
    with path.open("rb") as stream:
        if stream.read(512).lstrip().startswith(b"<"):
            raise zipfile.BadZipFile("the server sent a web page instead of the zip")
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} in the zip is damaged")
