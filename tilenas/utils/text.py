"""Escaping users' text."""

import re


def escape_spreadsheet_text(text: str) -> str:
    """Text for a CSV cell, which a spreadsheet will not run as a formula. Negative numbers stay numbers."""
    if re.fullmatch(r"-\d+(\.\d+)?(e[-+]\d+)?", text):
        return text
    return re.sub(r"^(?=\s*[=+\-@]|[\t\r])", "'", text)
