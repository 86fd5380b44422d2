"""Records with synthetic scores, for tests of tables and figures."""

import random

from tilenas.core.categorical import Categorical
from tilenas.core.decision import DecisionRule
from tilenas.core.genotype import Cell, Edge, Genotype
from tilenas.core.grid import Grid
from tilenas.core.history import ChoiceWeights, CurvePoint, Example, SearchSnapshot
from tilenas.core.record import Record, TaskSummary
from tilenas.core.scores import ClassificationScores

MARKUP = r"=1+[bold]x[/] <img src=x onerror=alert(1)> $\frac{$ a|b_c *d* &amp; 100% #~^"
OPERATIONS = ["skip", "conv_3x3", "separable_1x3", "row_pool", "mix_rows"]

LATTICE = Genotype(
    "lattice",
    24,
    {
        f"cell {n}": Cell(((Edge(OPERATIONS[n % 5], 0),), (Edge(OPERATIONS[n // 2], 1),)), 1, "residual")
        for n in range(1, 7)
    },
    ("cell 1", "cell 2", "halve", "cell 3", "cell 4", "sum_rows", "cell 5", "cell 6"),
    {"encoding": "plaquettes", "padding": "zeros", "head": "mean", "pooling": "symmetries"},
)
DARTS = Genotype(
    "darts",
    16,
    {
        name: Cell(tuple(tuple(Edge(*edge) for edge in node) for node in nodes))
        for name, nodes in {
            "normal": [
                [("separable_3x3", 0), ("separable_5x5", 1)],
                [("skip", 0), ("dilated_3x3", 2)],
                [("max_pool_3x3", 1), ("dilated_5x5", 0)],
                [("separable_5x5", 4), ("separable_3x3", 2)],
            ],
            "reduction": [
                [("average_pool_3x3", 1)],
                [("skip", 2), ("max_pool_3x3", 1)],
                [("dilated_3x3", 2), ("skip", 3)],
                [("skip", 4)],
            ],
        }.items()
    },
    tuple("reduction" if layer in (6, 13) else "normal" for layer in range(20)),
)


def make_task_summary(name="m2-ii", provenance="exact", classes=("I", "C"), **options):
    k = options.get("k", 5)
    grid = Grid(k, k, tiles=(0, 1, 2, 3), corners=True, periodic=True)
    if provenance != "exact":
        grid = Grid(16, 16, tiles=(0, 1))
    source = {"name": name, **options}
    return TaskSummary(
        name, f"{name}{options}", provenance, Categorical(tuple(classes)), grid, 85_000, source
    )


def make_scores(false_positives, false_negatives):
    return ClassificationScores(
        [[10_000 - false_positives, false_positives], [false_negatives, 5_000 - false_negatives]]
    )


def make_record(model="forest", errors=(100, 50), task_summary=None, **fields):
    defaults = {
        "task": task_summary or make_task_summary(),
        "model": model,
        "searched": model.endswith("/gaea"),
        "budget": "quick",
        "seed": 0,
        "settings": {},
        "validation": make_scores(*errors),
        "test": make_scores(*errors),
        "decoder": DecisionRule([0.5, 0.5]),
        "parameters": 12_345,
        "multiply_adds": 1_234_567,
        "compute": 9_876_543_210_000,
        "seconds": 123.4,
        "predict_seconds": 2.5e-5,
        "hardware": "2 test cores",
        "versions": {"tilenas": "0"},
    }
    return Record(**defaults | fields)


def make_detailed_record(model, errors=(100, 50), task_summary=None, genotype=LATTICE, **fields):
    """Build a record with every field that a report draws."""
    task_summary, rng = task_summary or make_task_summary(), random.Random(0)
    grid = task_summary.grid
    rows = [f"cell {n // 2 + 1} node {n % 2 + 1}" for n in range(12)]

    def make_snapshot(step):
        unnormalised = [
            [(1 + (row + 2 * option) % 5) ** (step / 100) for option in range(5)] for row in range(12)
        ]
        probabilities = [[each / sum(row) for each in row] for row in unnormalised]
        weights = {
            "operations": ChoiceWeights(tuple(rows), tuple(OPERATIONS), probabilities),
            "head": ChoiceWeights(("head",), ("mean", "max"), [[0.3, 0.7]]),
        }
        return SearchSnapshot(step, 1.6 - step / 1000, weights)

    def make_mistake(true):
        design = [rng.choices(grid.tiles, k=grid.columns) for _ in range(grid.rows)]
        return Example(design, true, 1 - true)

    details = {
        "epochs": 12.5,
        "curve": [
            CurvePoint(
                step=100 * n, train_loss=0.7 / n, validation_metric=0.99 - 0.3 / n**2, validation_loss=0.1
            )
            for n in range(1, 13)
        ],
        "mistakes": [make_mistake(n % 2) for n in range(8)],
    }
    if "/" in model:
        details |= {"genotype": genotype, "architecture_history": [make_snapshot(50 * n) for n in range(20)]}
    return make_record(model, errors, task_summary, **details | fields)


def save_records(records, directory):
    for index, each in enumerate(records):
        each.save(directory / f"run-{index}")
    return directory
