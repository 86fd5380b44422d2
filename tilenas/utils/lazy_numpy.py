"""numpy, imported on first use. Records need the targets' classes, and tables need none of their arrays."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # introspection must not trigger the import
        raise AttributeError(name)
    globals()[name] = value = getattr(importlib.import_module("numpy"), name)
    return value
