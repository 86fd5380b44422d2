"""A codec error handler for output streams whose encoding is not Unicode."""

import codecs

ASCII_FALLBACK = "tilenas-ascii-fallback"
_REPLACEMENTS = {"±": "+/-", "µ": "u", "²": "^2"}


def _replace_character(error: UnicodeError) -> tuple[str | bytes, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    character = error.object[error.start]
    if "\udc80" <= character <= "\udcff":  # an undecodable byte of a file name is written unchanged
        return character.encode("ascii", "surrogateescape"), error.start + 1
    return _REPLACEMENTS.get(
        character, character.encode("ascii", "backslashreplace").decode()
    ), error.start + 1


codecs.register_error(ASCII_FALLBACK, _replace_character)


def replace_unencodable(text: str, encoding: str) -> str:
    """`text` with an ASCII equivalent or a backslash escape for each character that `encoding` lacks."""
    return text.encode(encoding, ASCII_FALLBACK).decode(encoding)
