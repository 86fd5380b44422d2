"""The download URLs of SUTD-PRCM, and the cache paths of its archives."""

from pathlib import Path
from typing import Literal

from tilenas.utils.files import get_cache_directory

Edition = Literal["compact", "full"]

# By file name: the keys in the authors' own table are mislabelled for PTN.
_DROPBOX_IDS = {
    "rdn": "2dfyzssb0ir4v6l",
    "plg": "2hsotp9jg03h1a2",
    "plr": "km5ia0q2br5lr6l",
    "ptn": "41x94j0saizaavv",
}
_DRIVE_IDS = {
    "rdn": "1nZzlnJfyBN2ukchr-f-1RwsDKB8WKazB",
    "plg": "1Q69avKkWlpHimfsPT-kQdHOL73PcQmiO",
    "plr": "1WdQfb3yqLbusvXdtvonK4pGObyXSx7QO",
    "ptn": "1aunyk9f-oLIV5Zp4jp4a4SAnQB79U8Vp",
}
# The only checksum known is that of one user's copy, so a mismatch is a warning.
SHA256 = {("rdn", "compact"): "e6789ec3664e94a77b17aa44e555b4a2224ffd71c5d23ead7faa89262db12772"}


def get_archive_path(family: str, edition: Edition) -> Path:
    """The path at which `tilenas data fetch` stores the zip."""
    return (
        get_cache_directory() / "sutd" / f"{family.upper()}DATASET{'.B1NES128' * (edition == 'compact')}.zip"
    )


def get_download_url(family: str, edition: Edition) -> str:
    """The authors' URL of the zip."""
    if edition == "full":
        return f"https://drive.google.com/uc?id={_DRIVE_IDS[family]}"
    return f"https://www.dropbox.com/s/{_DROPBOX_IDS[family]}/{get_archive_path(family, edition).name}?dl=1"


def find_fetched_archive(family: str) -> Path | None:
    """The family's downloaded zip, if there is one; the full release before the compact."""
    paths = (get_archive_path(family, "full"), get_archive_path(family, "compact"))
    return next((path for path in paths if path.exists()), None)
