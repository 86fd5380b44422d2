"""Conversion of a name, a YAML recipe or a mapping to validated settings."""

import contextlib
import dataclasses
import difflib
import importlib
import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from types import UnionType
from typing import Any, Generic, TypeVar, Union, get_args, get_origin, get_type_hints

import yaml

from tilenas.utils.errors import InputError
from tilenas.utils.limits import require_at_most

T = TypeVar("T")
Spec = str | dict[str, Any]

# Both apply to a recipe and to one option value, with YAML aliases expanded.
MAX_RECIPE_BYTES = 250_000
MAX_RECIPE_DEPTH = 20
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_recipe(spec: str | Path | Mapping[str, Any]) -> dict[str, Any]:
    """Resolve `spec` to settings with a "name". If that is a YAML file, `spec` overrides its settings."""
    settings = dict(spec) if isinstance(spec, Mapping) else {"name": str(spec)}
    if "name" not in settings:
        raise InputError(f"the settings {settings} need a name")
    _validate_keys(settings, str(settings["name"]))
    name = str(settings.pop("name"))
    path = Path(name)
    if path.suffix.lower() not in (".yaml", ".yml"):
        return {"name": name, **settings}
    recipe = read_yaml(path)
    if "name" not in recipe:
        raise InputError(f"{path} needs a line such as 'name: ...' to identify what it configures")
    return recipe | settings


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file."""
    with path.open("rb") as file:
        text = file.read(MAX_RECIPE_BYTES + 1)
    if len(text) > MAX_RECIPE_BYTES:
        raise InputError(f"{path} must be at most {MAX_RECIPE_BYTES:,} bytes (see docs/limits.md)")
    _validate_yaml_size(text, str(path))
    try:
        content = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        # PyYAML raises built-in exceptions for malformed scalars, such as the date 2020-13-01.
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of the form 'setting: value'")
    _validate_keys(content, str(path))
    return content


def validate_spec_size(spec: Spec, owner: str) -> None:
    """Enforce the limits on `spec` and the recipe that it names; commands do so before importing torch."""
    settings = read_recipe(spec) if isinstance(spec, str) or "name" in spec else spec
    for name, value in settings.items():
        _to_builtin_types(value, f"{owner} setting {name}")


def _validate_keys(settings: Mapping[Any, Any], owner: str) -> None:
    for key in settings:
        if not isinstance(key, str):
            raise InputError(f"setting names must be strings (see docs/limits.md), got {key!r} in {owner}")


def _validate_yaml_size(text: str | bytes, name: str) -> None:
    """Enforce the limits on the parser's event stream, before any recursion or alias expansion."""
    size = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # anchor -> (expanded size, nesting depth)
    open_collections: list[tuple[str | None, int]] = []  # (anchor, `size` at its start)
    child_depths = [0]
    try:
        for event in yaml.parse(text, _Loader):
            depth = 0
            if isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = (len(event.value) + 1, 0)
                size += len(event.value) + 1
            elif isinstance(event, yaml.AliasEvent):
                if any(event.anchor == anchor for anchor, _ in open_collections):
                    raise InputError(f"the alias *{event.anchor} in {name} refers to itself")
                alias_size, depth = anchors.get(event.anchor, (0, 0))
                size += alias_size
            elif isinstance(event, yaml.CollectionStartEvent):
                open_collections.append((event.anchor, size))
                child_depths.append(0)
                size += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start = open_collections.pop()
                depth = child_depths.pop() + 1
                anchors[anchor] = (size - start, depth)
            child_depths[-1] = max(child_depths[-1], depth)
            require_at_most(MAX_RECIPE_DEPTH, **{f"nesting depth of {name}": len(open_collections) + depth})
            require_at_most(MAX_RECIPE_BYTES, **{f"bytes of {name} with aliases expanded": size})
    except (yaml.YAMLError, UnicodeError):
        # The caller handles syntax errors, but the scanner also rejects deep brackets before any event.
        characters = text.decode("latin-1") if isinstance(text, bytes) else text
        depth = max(accumulate((each in "[{") - (each in "]}") for each in characters), default=0)
        require_at_most(MAX_RECIPE_DEPTH, **{f"nesting depth of {name}": depth})


def make_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Build the error for a `name` that is not in `known`, with the closest match."""
    names = list(known)
    close_matches = difflib.get_close_matches(name, names, 1)
    hint = f" (did you mean {close_matches[0]}?)" if close_matches else ""
    return InputError(f"unknown {kind} {name!r}{hint}; choose from {', '.join(names) or 'none'}")


def convert_setting(value: Any, hint: Any, name: str) -> Any:
    """Convert `value` to the type `hint`. Strings are parsed; "a,b" or a scalar can become a list."""
    from jsonargparse import ArgumentError, ArgumentParser

    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=hint)
    value = _to_builtin_types(value, name)
    list_value = _split_commas(value) if isinstance(value, str) else [value]
    for candidate in (value, list_value):
        with contextlib.suppress(ArgumentError):
            converted = parser.parse_object({"value": _parse_numbers(candidate, hint)}).value
            if converted is not None or type(None) in get_args(hint):
                return converted
    expected = (
        hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "").removesuffix(" | None")
    )
    raise InputError(f"{name} must be {expected}, got {reprlib.repr(value)}")


def get_union_members(hint: Any) -> tuple[Any, ...]:
    """The alternatives of a union type, or else `hint` alone."""
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _split_commas(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _to_builtin_types(value: Any, name: str) -> Any:
    """Replace numpy scalars and arrays at any depth, and check each string, which is parsed as YAML later."""
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str):
        _validate_yaml_size(value, name)
    elif type(value) in (list, tuple):
        return type(value)(_to_builtin_types(item, name) for item in value)
    elif isinstance(value, dict):
        return {key: _to_builtin_types(item, name) for key, item in value.items()}
    return value


def _parse_float(value: Any) -> float | None:
    try:
        return float(value) if isinstance(value, str | float) else None
    except ValueError:
        return None


def _parse_numbers(value: Any, hint: Any) -> Any:
    """Read what jsonargparse does not: 1e5 as an int, and "2,12" as a list where a str is also allowed."""
    members = get_union_members(hint)
    sequences = [member for member in members if get_origin(member) in (list, tuple, Sequence)]
    item_hints = {item for member in sequences for item in get_args(member) if item is not Ellipsis}
    if item_hints in ({int}, {float}):
        if isinstance(value, str) and ("," in value or value.startswith("[")):
            parts = _split_commas(value.removeprefix("[").removesuffix("]"))
            if all(_parse_float(part) is not None for part in parts):
                value = parts
        if isinstance(value, list | tuple):
            return [_parse_numbers(item, *item_hints) for item in value]
    if int in members and float not in members and not (isinstance(value, str) and str in members):
        if isinstance(value, str):
            with contextlib.suppress(ValueError):
                return int(value)  # exact, where a float would round above 2**53
        if (number := _parse_float(value)) is not None and number.is_integer():
            return int(number)
    return value


def check_settings(factory: Callable[..., Any], settings: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Convert `settings` to the parameter types of `factory`; an unknown name is an error."""
    accepted = inspect.signature(factory).parameters
    hints = get_type_hints(getattr(factory, "func", factory))
    _validate_keys(settings, owner)
    checked = {}
    for name, value in settings.items():
        if name not in accepted:
            raise make_unknown_name_error(f"{owner} setting", name, accepted)
        label = f"{owner} setting {name}"
        checked[name] = (
            convert_setting(value, hints[name], label) if name in hints else _to_builtin_types(value, label)
        )
    return checked


def build_from_settings(factory: Callable[..., T], settings: Mapping[str, Any], owner: str) -> T:
    """Call `factory` with checked settings."""
    return factory(**check_settings(factory, settings, owner))


class Registry(Generic[T]):
    """Factories by name. Built-in entries are "module:attribute", and are imported on first use."""

    def __init__(self, kind: str, entries: Mapping[str, str | Callable[..., T]]) -> None:
        self.kind = kind
        self.entries = dict(entries)
        self._built_in_names = set(entries)

    def register(self, name: str) -> Callable[[Any], Any]:
        """A decorator that adds a class or function under `name`."""
        if name in self._built_in_names:  # its runs would be stored, and later loaded, as the built-in's
            raise InputError(f"{name!r} is a built-in {self.kind}; register yours under another name")

        def add_entry(factory: Any) -> Any:
            self.entries[name] = factory
            return factory

        return add_entry

    def __getitem__(self, name: str) -> Callable[..., T]:
        if name not in self.entries:
            raise make_unknown_name_error(self.kind, name, self.entries)
        entry = self.entries[name]
        if not isinstance(entry, str):
            return entry
        module, attribute = entry.split(":")
        return getattr(importlib.import_module(module), attribute)

    def create(self, spec: str | Path | Mapping[str, Any]) -> tuple[T, dict[str, Any]]:
        """The object that `spec` describes, and its name with all of its settings, defaults included."""
        settings = read_recipe(spec)
        name = settings.pop("name")
        instance: Any = build_from_settings(self[name], settings, name)
        resolved_settings = (
            dataclasses.asdict(instance) if dataclasses.is_dataclass(type(instance)) else settings
        )
        return instance, {"name": name, **resolved_settings}
