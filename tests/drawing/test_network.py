import random
from collections import Counter
from dataclasses import replace
from itertools import combinations, pairwise
from xml.etree import ElementTree

import pytest
from record_factories import DARTS, LATTICE, MARKUP

from tilenas.core.genotype import Cell, Edge, Genotype
from tilenas.drawing.layout import Box, arrange_boxes
from tilenas.drawing.network import build_cell_graph, genotype_svg


def extract_texts(genotype):
    return [text.text for text in ElementTree.fromstring(genotype_svg(genotype)).findall(".//{*}text")]


def format_expression(cell):
    """Format the graph of `cell` as a nested expression."""
    boxes, links = build_cell_graph(cell)

    def format_term(box):
        sources = [format_term(start) for start, end in links if end == box]
        return boxes[box][0] + (f"({', '.join(sources)})" if sources else "")

    return format_term(len(boxes) - 1)


@pytest.mark.parametrize("genotype", [DARTS, LATTICE])
def test_every_operation_is_drawn_once(genotype):
    cells = genotype.cells.values()
    operations = Counter(edge.operation for cell in cells for node in cell.nodes for edge in node)
    assert Counter(text for text in extract_texts(genotype) if text in operations) == operations


def test_the_stack_is_drawn_in_order_with_repeats_collapsed():
    six = "normal \N{MULTIPLICATION SIGN} 6"
    assert "|".join(["stem", six, "reduction", six, "reduction", six, "head"]) in "|".join(
        extract_texts(DARTS)
    )
    assert "|".join(LATTICE.stack) in "|".join(extract_texts(LATTICE))
    assert any("encoding: plaquettes" in text for text in extract_texts(LATTICE))


def test_the_arrows_follow_the_cell():
    assert format_expression(LATTICE.cells["cell 3"]) == "output(+(conv_3x3(row_pool(input)), input))"
    first = "+(a(layer k-2), b(layer k-1))"
    cell = Cell(((Edge("a", 0), Edge("b", 1)), (Edge("c", 2),)))
    assert format_expression(cell) == f"concatenate({first}, c({first}))"


@pytest.mark.parametrize("seed", range(5))
def test_boxes_and_routes_do_not_overlap(seed):
    rng = random.Random(seed)
    boxes = [Box(rng.randint(20, 120), 24) for _ in range(14)]
    links = [(rng.randrange(end), end) for end in range(2, 14) for _ in range(2)]
    routes = arrange_boxes(boxes, links)
    for one, other in combinations(boxes + [box for route in routes for box in route[1:-1]], 2):
        in_different_columns = abs(one.x - other.x) > (one.column_width + other.column_width) / 2
        assert in_different_columns or abs(one.y - other.y) > (one.height + other.height) / 2
    assert all(one.x < other.x for route in routes for one, other in pairwise(route))


def test_markup_in_names_stays_text():
    cells = {MARKUP: Cell(((Edge(MARKUP, 0),),), 1, "residual")}
    assert extract_texts(Genotype("own\x00", 1, cells, (MARKUP,))).count(MARKUP) == 3


def test_a_network_without_cells_is_still_drawn():
    assert extract_texts(replace(LATTICE, cells={}, stack=()))[2:] == ["design", "stem", "head", "classes"]
