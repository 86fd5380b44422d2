"""Upper limits on sizes, which `docs/limits.md` lists. They are checked before anything is allocated."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tilenas.utils.errors import InputError

MAX_SAMPLES = 100_000_000
MAX_VALUES = 2**34
MAX_OUTPUTS = 100_000
MAX_FOLDS = 100
MAX_PARAMETERS = 200_000_000
MAX_WIDTH = 4096
MAX_DEPTH = 200
MAX_BATCH_SIZE = 65_536
MAX_TREES = 100_000
MAX_CANDIDATES = 100_000
MAX_WALKS = 1_000_000
MAX_LANDMARKS = 20_000

_SETTING_LIMITS = {
    "samples": MAX_SAMPLES,
    "max_parameters": MAX_PARAMETERS,
    "width": MAX_WIDTH,
    "search_width": MAX_WIDTH,
    "depth": MAX_DEPTH,
}


def check_setting_limits(settings: Mapping[str, Any]) -> None:
    """Check unparsed settings by name. Their owners check them too, but only after importing torch."""
    for name in settings.keys() & _SETTING_LIMITS.keys():
        value = None
        with suppress(TypeError, ValueError, OverflowError):
            value = int(float(settings[name]))
        require_at_most(_SETTING_LIMITS[name], **{name: value})


def require_at_most(limit: int, **values: float | None) -> None:
    """Raise `InputError` for any named value above `limit`; None means "not set"."""
    for name, value in values.items():
        if value is not None and value > limit:
            raise InputError(f"{name} must be at most {limit:,} (see docs/limits.md), got {value:,}")
