"""Exceptions for invalid user input, and range checks that raise them."""


class InputError(ValueError):
    """Invalid data, settings or files. The message is one line that names the cause."""


class DivergenceError(InputError):
    """The training loss became NaN or infinite."""


def require_positive(**values: float | None) -> None:
    """Raise `InputError` for any named value that is zero, negative or NaN; None means "not set"."""
    for name, value in values.items():
        if value is not None and not value > 0:
            raise InputError(f"{name} must be positive, got {value}")


def require_at_least(minimum: float, **values: float | None) -> None:
    """Raise `InputError` for any named value that is below `minimum` or NaN; None means "not set"."""
    for name, value in values.items():
        if value is not None and not value >= minimum:
            raise InputError(f"{name} must be at least {minimum}, got {value}")
