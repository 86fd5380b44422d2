"""A function's signature and docstring as command-line options."""

import argparse
import dataclasses
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, get_args, get_origin, get_type_hints

from tilenas.utils.errors import InputError
from tilenas.utils.recipes import convert_setting, get_union_members, validate_spec_size

_REQUIRED_OPTIONS = ("model", "format", "out")  # required, but named instead of positional


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def parse_arguments(program: str, function: Callable[..., Any], tokens: list[str]) -> dict[str, Any]:
    """Parse `tokens` into the arguments of `function`. A mapping also takes `--NAME.SETTING VALUE`."""
    parameters, hints = inspect.signature(function).parameters, get_type_hints(function)
    summary = (inspect.getdoc(function) or "").split("\n\n")[0]
    parser = _Parser(program, description=summary, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    help_requested = not {"-h", "--help"}.isdisjoint(tokens)
    # Options that the commands of a module have in common are documented only in its `run`.
    run_command = getattr(sys.modules[function.__module__], "run", function)
    descriptions = _parse_descriptions(run_command, function) if help_requested else {}
    group_names = [name for name in parameters if any(map(_is_settings_type, get_args(hints[name])))]
    for name, parameter in parameters.items():
        required, default, text = (
            parameter.default is parameter.empty,
            parameter.default,
            descriptions.get(name, ""),
        )
        text += "" if required or default in (None, ()) else f" (default: {default})"
        if name in group_names and str not in get_args(hints[name]):
            if help_requested:
                _add_settings_help(parser.add_argument_group(name, text), name, get_args(hints[name])[0])
        elif required and name not in _REQUIRED_OPTIONS:
            parser.add_argument(name, metavar=name.upper(), help=text)
        else:
            flags = dict.fromkeys((f"--{name}", f"--{name.replace('_', '-')}"))
            flag_options: dict[str, Any] = (
                {"nargs": "?", "const": "true"} if hints[name] in (bool, bool | None) else {}
            )
            parser.add_argument(*flags, required=required, help=text, metavar="VALUE", **flag_options)

    tokens, settings = _extract_settings(tokens, group_names)
    values = {
        name: _convert_argument(text, hints[name], name)
        for name, text in vars(parser.parse_args(tokens)).items()
    }
    for name, group_settings in settings.items():
        base = values.get(name, parameters[name].default)
        values[name] = group_settings if base is None else {"name": base, **group_settings}
    for name in group_names:
        if name in values:
            validate_spec_size(values[name], name)
    return values


def _extract_settings(tokens: list[str], groups: list[str]) -> tuple[list[str], dict[str, dict[str, str]]]:
    """Separate the `--group.setting value` pairs from `tokens`; the command validates them."""
    remaining_tokens: list[str] = []
    settings: dict[str, dict[str, str]] = {}
    while tokens:
        token, *tokens = tokens
        match = re.fullmatch(r"--(\w+)\.([\w.-]+)(?:=(.*))?", token, re.DOTALL)
        if not match or match[1] not in groups:
            remaining_tokens.append(token)
            continue
        value = match[3]
        if value is None:
            value = tokens.pop(0) if tokens and not tokens[0].startswith("--") else "true"
        settings.setdefault(match[1], {})[match[2].replace("-", "_")] = value
    return remaining_tokens, settings


def _convert_argument(text: str, hint: Any, name: str) -> Any:
    member_types = get_union_members(hint)
    if str in member_types:
        return text
    if Path in member_types:
        return Path(text)
    if name in ("baselines", "plugins"):
        return [part.strip() for part in text.strip("[]").split(",") if part.strip()]
    if get_args(hint) and text in get_args(hint):  # one of a Literal's values, which needs no parser
        return text
    return convert_setting(text, hint, f"--{name}")


def _is_settings_type(hint: Any) -> bool:
    return get_origin(hint) is dict or dataclasses.is_dataclass(hint)


def _add_settings_help(group: Any, name: str, hint: Any) -> None:
    """Add the fields of `hint` to the help only: `_extract_settings` parses them."""
    if not dataclasses.is_dataclass(hint):
        return
    descriptions = _parse_descriptions(hint)
    for field in dataclasses.fields(hint):
        group.add_argument(f"--{name}.{field.name}", metavar="VALUE", help=descriptions.get(field.name))


def _parse_descriptions(*documented: object) -> dict[str, str]:
    """The entries under "Args:" or "Attributes:" in the docstrings; a later entry replaces an earlier one."""
    from docstring_parser import google

    return {
        parameter.arg_name: " ".join((parameter.description or "").split()).replace("%", "%%")
        for each in documented
        for parameter in google.parse(inspect.getdoc(each) or "").params
    }
