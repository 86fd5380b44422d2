"""An HTML report on a directory of runs, and its figures."""

from pathlib import Path

from tilenas.core.record import load_records
from tilenas.utils.errors import InputError
from tilenas.utils.files import atomic_write_path

__all__ = ["report"]


def report(directory: str | Path, out: str | Path | None = None) -> Path:
    """Write a self-contained HTML page, and beside it a directory of its figures as SVG.

    Args:
        directory: The directory that contains the runs, at any depth.
        out: An .html file, or a directory for report.html; by default the directory of the runs.

    Returns:
        The path of the page.
    """
    page_path = Path(directory if out is None else out)
    if page_path.is_dir() or not page_path.suffix:
        page_path /= "report.html"
    runs = load_records(directory)
    if page_path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"out must be an .html file or a directory, got {out}")
    figure_directory = page_path.with_name(f"{page_path.stem}-figures")
    # Created first, so that an unwritable path fails before any figure is drawn.
    figure_directory.mkdir(parents=True, exist_ok=True)

    from tilenas.report.page import build_sections, render_page

    sections = build_sections(runs)
    files = {figure_directory / figure.file: figure.svg for section in sections for figure in section.figures}
    files[page_path] = render_page(Path(directory).resolve().name, sections)
    for path, text in files.items():
        with atomic_write_path(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    return page_path
