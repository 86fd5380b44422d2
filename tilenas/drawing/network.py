"""A genotype as one SVG image: the stack of layers on the left, and each cell beside it."""

from itertools import groupby, pairwise
from xml.etree.ElementTree import Element, SubElement, tostring

from rich.cells import cell_len

from tilenas.core.genotype import Cell, Genotype
from tilenas.drawing.layout import Box, Link, arrange_boxes

_MARGIN = 16
_FONT_SIZE = 12
_BOX_HEIGHT = 24
_LINE_HEIGHT = 20
_TEXT_COLOUR, _LINE_COLOUR = "#1c2430", "#66707d"
_DATA_COLOUR, _FIXED_COLOUR, _CELL_COLOUR, _OPERATION_COLOUR = "#e3f1e4", "#eceef1", "#dbe9f7", "#fdeed3"


def genotype_svg(genotype: Genotype) -> str:
    """Render `genotype` as SVG, for a standalone file or for embedding in HTML."""
    svg = _add_element(None, "svg", xmlns="http://www.w3.org/2000/svg", role="img", fill=_TEXT_COLOUR)
    svg.attrib |= {"font-family": "Helvetica, Arial, sans-serif", "font-size": str(_FONT_SIZE)}
    title = f"{genotype.space} network, {genotype.width} channels wide"
    options = ", ".join(f"{name}: {value}" for name, value in genotype.options.items())
    _add_element(svg, "title").text = _replace_nonprintable(title)
    _add_element(svg, "rect", width="100%", height="100%", fill="white")
    _add_text(svg, title, _MARGIN, _MARGIN + 6, font_weight="bold")
    if options:
        _add_text(svg, options, _MARGIN, _MARGIN + 6 + _LINE_HEIGHT)

    top = _MARGIN + _LINE_HEIGHT * (2.5 if options else 1.5)
    stack_width, stack_height = _draw_stack(_add_group(svg, _MARGIN, top), genotype)
    left, y = _MARGIN + stack_width + 40, top
    right = _MARGIN + max(stack_width, _estimate_text_width(title), _estimate_text_width(options))
    for name, cell in genotype.cells.items():
        _add_text(svg, name, left, y + 6, font_weight="bold")
        width, height = _draw_cell(_add_group(svg, left, y + _LINE_HEIGHT), cell)
        right = max(right, left + max(width, _estimate_text_width(name)))
        y += height + 2 * _LINE_HEIGHT
    width, height = round(right + _MARGIN), round(max(top + stack_height, y - _LINE_HEIGHT) + _MARGIN)
    svg.attrib |= {"width": str(width), "height": str(height), "viewBox": f"0 0 {width} {height}"}
    return tostring(svg, encoding="unicode") + "\n"


def _draw_stack(parent: Element, genotype: Genotype) -> tuple[float, float]:
    layers = [("design", _DATA_COLOUR), ("stem", _FIXED_COLOUR)]
    for name, run in groupby(genotype.stack):
        repeats = len(list(run))
        label = name if repeats == 1 else f"{name} \N{MULTIPLICATION SIGN} {repeats}"
        layers.append((label, _CELL_COLOUR if name in genotype.cells else _FIXED_COLOUR))
    layers += [("head", _FIXED_COLOUR), ("classes", _DATA_COLOUR)]
    width = max(_estimate_text_width(label) for label, _ in layers) + 24
    boxes = [Box(width, _BOX_HEIGHT, width / 2, _BOX_HEIGHT / 2 + 42 * n) for n in range(len(layers))]
    for above, below in pairwise(boxes):
        start, tip = above.y + _BOX_HEIGHT / 2, below.y - _BOX_HEIGHT / 2
        _add_element(parent, "path", d=f"M{above.x:g} {start:g}V{tip:g}", stroke=_LINE_COLOUR)
        _add_element(parent, "path", d=f"M{below.x:g} {tip:g}l-3.5 -7h7z", fill=_LINE_COLOUR)
    for box, (label, colour) in zip(boxes, layers, strict=True):
        _draw_box(parent, box, label, colour)
    return width, boxes[-1].y + _BOX_HEIGHT / 2


def build_cell_graph(cell: Cell) -> tuple[list[tuple[str, str]], list[Link]]:
    """Labelled, coloured boxes and the links between them. A node of one edge is just its operation."""
    names = ["input"] if cell.inputs == 1 else [f"layer k-{offset}" for offset in range(cell.inputs, 0, -1)]
    boxes = [(name, _DATA_COLOUR) for name in names]
    links: list[Link] = []

    def add_box(label: str, colour: str, sources: list[int]) -> int:
        links.extend((source, len(boxes)) for source in sources)
        boxes.append((label, colour))
        return len(boxes) - 1

    states = list(range(cell.inputs))
    for edges in cell.nodes:
        terms = [add_box(edge.operation, _OPERATION_COLOUR, [states[edge.source]]) for edge in edges]
        states.append(terms[0] if len(terms) == 1 else add_box("+", _FIXED_COLOUR, terms))
    if cell.output == "residual":
        add_box("output", _DATA_COLOUR, [add_box("+", _FIXED_COLOUR, [states[-1], states[cell.inputs - 1]])])
    else:
        add_box("concatenate", _DATA_COLOUR, states[cell.inputs :])
    return boxes, links


def _draw_cell(parent: Element, cell: Cell) -> tuple[float, float]:
    labels, links = build_cell_graph(cell)
    # Operations of one width line up from cell to cell.
    boxes = [
        Box(
            max(_estimate_text_width(label) + 12, 108 if colour == _OPERATION_COLOUR else _BOX_HEIGHT),
            _BOX_HEIGHT,
        )
        for label, colour in labels
    ]
    routes = arrange_boxes(boxes, links)
    for route in routes:
        _draw_route(parent, route)
    for box, (label, colour) in zip(boxes, labels, strict=True):
        _draw_box(parent, box, label, colour)
    all_boxes = boxes + [box for route in routes for box in route]
    return max(box.x + box.width / 2 for box in boxes), max(box.y + box.height / 2 for box in all_boxes)


def _draw_route(parent: Element, route: list[Box]) -> None:
    path = f"M{route[0].x:g} {route[0].y:.1f}"
    for previous, box in pairwise(route):
        # Lines bend only between columns, where there are no boxes.
        start, end = previous.x + previous.column_width / 2, box.x - box.column_width / 2 - 6
        middle = (start + end) / 2
        path += f"H{start:g}C{middle:g} {previous.y:.1f} {middle:g} {box.y:.1f} {end:g} {box.y:.1f}"
    last = route[-1]
    tip = last.x - last.width / 2
    _add_element(parent, "path", d=f"{path}H{tip:g}", fill="none", stroke=_LINE_COLOUR)
    _add_element(parent, "path", d=f"M{tip:g} {last.y:.1f}l-7 -3.5v7z", fill=_LINE_COLOUR)


def _draw_box(parent: Element, box: Box, label: str, colour: str) -> None:
    corner = {"x": box.x - box.width / 2, "y": box.y - box.height / 2}
    radius = 4 if colour in (_OPERATION_COLOUR, _CELL_COLOUR) else box.height / 2
    _add_element(
        parent,
        "rect",
        **corner,
        width=box.width,
        height=box.height,
        rx=radius,
        fill=colour,
        stroke=_LINE_COLOUR,
    )
    _add_text(parent, label, box.x, box.y, text_anchor="middle")


def _add_element(parent: Element | None, tag: str, **attributes: str | float) -> Element:
    text = {
        name.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 1):g}"
        for name, value in attributes.items()
    }
    return Element(tag, text) if parent is None else SubElement(parent, tag, text)


def _add_group(parent: Element, x: float, y: float) -> Element:
    return _add_element(parent, "g", transform=f"translate({x:g} {y:g})")


def _add_text(parent: Element, text: str, x: float, y: float, **attributes: str) -> None:
    _add_element(parent, "text", x=x, y=y + 0.35 * _FONT_SIZE, **attributes).text = _replace_nonprintable(
        text
    )


def _replace_nonprintable(text: str) -> str:
    """Replace non-printable characters, which XML cannot contain, with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def _estimate_text_width(text: str) -> float:
    """Return an upper estimate of the width of `text`, since the viewer chooses the font."""
    return round((cell_len(text) + 0.4 * sum(map(str.isupper, text))) * 0.6 * _FONT_SIZE)
