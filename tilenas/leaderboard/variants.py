"""Short labels that distinguish tasks, models or budgets of the same name."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

_MAX_LABEL_KEYS = 3
_MAX_VALUE_LENGTH = 28


def to_canonical_json(value: Any) -> str:
    """Serialise `value` as JSON with sorted keys."""
    return json.dumps(value, sort_keys=True, default=str)


def format_differing_settings(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each mapping in `settings`, format as "key=value, ..." the values that differ among them."""
    if len(settings) == 1:
        return [""]
    flat = [_flatten_settings(each) for each in settings]
    keys = sorted({key for each in flat for key in each}, key=lambda key: (len(key), key))
    keys = [key for key in keys if _count_distinct(flat, [key]) > 1]
    if len(keys) > _MAX_LABEL_KEYS:
        required_keys: list[tuple[str, ...]] = []
        for key in keys:
            if _count_distinct(flat, [*required_keys, key]) > _count_distinct(flat, required_keys):
                required_keys.append(key)
        keys = required_keys
    leaf_name_counts = Counter(key[-1] for key in keys)
    names = {key: key[-1] if leaf_name_counts[key[-1]] == 1 else ".".join(key) for key in keys}
    return [", ".join(f"{names[key]}={each[key]}" for key in keys if key in each) for each in flat]


def format_changed_settings(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> tuple[str, ...]:
    """Format as "key=value" each nested setting that differs from `defaults`; None is unlimited."""
    changes: list[str] = []
    for key, value in settings.items():
        if isinstance(value, Mapping):
            changes += [f"{key}.{each}" for each in format_changed_settings(value, defaults.get(key, {}))]
        elif value != defaults.get(key, value):
            changes.append(f"{key}={'unlimited' if value is None else _format_value(value)}")
    return tuple(changes)


def disambiguate_labels(labels: Sequence[str], digests: Sequence[str]) -> list[str]:
    """Append its digest to each label that occurs more than once."""
    pairs = zip(labels, digests, strict=True)
    return [label if labels.count(label) == 1 else join_labels(label, digest[:6]) for label, digest in pairs]


def join_labels(*parts: str) -> str:
    """Join the non-empty `parts` with commas."""
    return ", ".join(filter(None, parts))


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else to_canonical_json(value)


def _flatten_settings(settings: Mapping[str, Any], path: tuple[str, ...] = ()) -> dict[tuple[str, ...], str]:
    flat: dict[tuple[str, ...], str] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= _flatten_settings(value, (*path, key))
        elif value is not None:
            text = _format_value(value)
            flat[(*path, key)] = text if len(text) <= _MAX_VALUE_LENGTH else compute_digest(value)
    return flat


def _count_distinct(flat: Sequence[Mapping[tuple[str, ...], str]], keys: Sequence[tuple[str, ...]]) -> int:
    return len({tuple(each.get(key) for key in keys) for each in flat})


def compute_digest(value: Any) -> str:
    """Return a short hash of `value`, for values that are too long to display."""
    return hashlib.sha256(to_canonical_json(value).encode()).hexdigest()[:6]
