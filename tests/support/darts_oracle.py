"""The DARTS networks in ordinary torch.nn, edge by edge, as the papers describe them.

The tests compare tilenas with these, and benchmarks/search_step.py times them.
"""

import torch
from torch import nn
from torch.nn import functional

from tilenas.search_spaces.darts import OPERATIONS
from tilenas.search_spaces.encoding import Encoder


def pad_periodic(maps, before, after):
    rows, columns = (
        torch.arange(-before, size + after, device=maps.device) % size for size in maps.shape[2:]
    )
    return maps[:, :, rows][:, :, :, columns]


class PeriodicPad(nn.Module):
    def __init__(self, margin):
        super().__init__()
        self.margin = margin

    def forward(self, maps):
        return pad_periodic(maps, self.margin, self.margin)


def build_padded_layers(build_layer, margin, periodic):
    """The layers for `build_layer(padding)`, with periodic or zero padding."""
    return [PeriodicPad(margin), build_layer(0)] if periodic else [build_layer(margin)]


def build_norm(channels, searching):
    return nn.BatchNorm2d(channels, affine=not searching, track_running_stats=not searching)


class Halve(nn.Module):
    def __init__(self, inputs, outputs, periodic, searching):
        super().__init__()
        self.periodic = periodic
        self.even, self.odd = (nn.Conv2d(inputs, outputs // 2, 1, 2, bias=False) for _ in range(2))
        self.norm = build_norm(outputs, searching)

    def forward(self, maps):
        maps = maps.relu()
        padded = pad_periodic(maps, 0, 1) if self.periodic else functional.pad(maps, (0, 1, 0, 1))
        return self.norm(torch.cat([self.even(maps), self.odd(padded[:, :, 1:, 1:])], 1))


def build_projection(inputs, outputs, searching):
    return nn.Sequential(nn.ReLU(), nn.Conv2d(inputs, outputs, 1, bias=False), build_norm(outputs, searching))


def build_operation(name, channels, stride, periodic, searching):
    def build_unit(size, stride, dilation):
        def depthwise(padding):
            return nn.Conv2d(channels, channels, size, stride, padding, dilation, channels, bias=False)

        spatial = build_padded_layers(depthwise, dilation * (size // 2), periodic)
        return [
            nn.ReLU(),
            *spatial,
            nn.Conv2d(channels, channels, 1, bias=False),
            build_norm(channels, searching),
        ]

    after_pool = [build_norm(channels, searching)] if searching else []
    match name.split("_"):
        case ["skip"]:
            return nn.Identity() if stride == 1 else Halve(channels, channels, periodic, searching)
        case ["max", "pool", "3x3"]:
            return nn.Sequential(
                *build_padded_layers(lambda pad: nn.MaxPool2d(3, stride, pad), 1, periodic), *after_pool
            )
        case ["avg", "pool", "3x3"]:
            pool = build_padded_layers(
                lambda pad: nn.AvgPool2d(3, stride, pad, count_include_pad=False), 1, periodic
            )
            return nn.Sequential(*pool, *after_pool)
        case ["separable", size]:
            return nn.Sequential(*build_unit(int(size[0]), stride, 1), *build_unit(int(size[0]), 1, 1))
        case ["dilated", size]:
            return nn.Sequential(*build_unit(int(size[0]), stride, 2))
    return OPERATIONS[name](channels, stride, periodic)


class MixedEdge(nn.Module):
    def __init__(self, space, channels, stride, periodic):
        super().__init__()
        self.groups, self.stride, self.periodic = space.partial_channels, stride, periodic
        self.columns = [column for column, name in enumerate(space.operations) if name != "none"]
        self.operations = nn.ModuleList(
            build_operation(space.operations[column], channels // self.groups, stride, periodic, True)
            for column in self.columns
        )

    def forward(self, maps, weights):
        sampled = maps.shape[1] // self.groups
        part = maps[:, :sampled] if self.groups > 1 else maps
        mixed = sum(
            weights[column] * each(part) for column, each in zip(self.columns, self.operations, strict=True)
        )
        if self.groups == 1:
            return mixed
        rest = maps[:, sampled:]
        if self.stride == 2 and self.periodic:
            rest = functional.max_pool2d(pad_periodic(rest, 0, 1), 2)
        elif self.stride == 2:
            rest = functional.max_pool2d(rest, 2, ceil_mode=True)
        return functional.channel_shuffle(torch.cat([mixed, rest], 1), self.groups)


class MixedCell(nn.Module):
    def __init__(self, space, name, channels, periodic):
        super().__init__()
        self.name = name
        self.edges = nn.ModuleDict(
            {
                f"{source}-{node}": MixedEdge(space, channels, get_stride(name, source), periodic)
                for node in range(2, 6)
                for source in range(node)
            }
        )

    def forward(self, states, weights):
        rows = zip(self.edges.values(), weights[self.name], strict=True)
        for node in range(2, 6):
            edges = [edge(list_state, row) for list_state, (edge, row) in zip(states, rows, strict=False)]
            if (edge_weights := weights.get(f"{self.name}_node_{node}")) is not None:
                edges = [edge_weight * edge for edge_weight, edge in zip(edge_weights[0], edges, strict=True)]
            states.append(sum(edges))
        return torch.cat(states[2:], 1)


class ChosenCell(nn.Module):
    def __init__(self, genotype, name, channels, periodic):
        super().__init__()
        self.nodes = genotype.cells[name].nodes
        self.edges = nn.ModuleList(
            build_operation(edge.operation, channels, get_stride(name, edge.source), periodic, False)
            for node in self.nodes
            for edge in node
        )

    def forward(self, states, weights):
        edges = iter(self.edges)
        for node in self.nodes:
            first, *others = (next(edges)(states[edge.source]) for edge in node)
            states.append(sum(others, first))
        return torch.cat(states[2:], 1)


def get_stride(cell, source):
    return 2 if cell == "reduction" and source < 2 else 1


class Network(nn.Module):
    def __init__(self, grid, outputs, channels, stack, build_cell, searching):
        super().__init__()
        self.encoder = Encoder(grid, margin=not grid.shifts)
        older = newer = 3 * channels
        stem = build_padded_layers(
            lambda pad: nn.Conv2d(self.encoder.channels, newer, 3, 1, pad, bias=False), 1, grid.shifts
        )
        self.stem = nn.Sequential(*stem, nn.BatchNorm2d(newer, track_running_stats=not searching))
        self.layers = nn.ModuleList()
        for last, name in zip(("normal", *stack), stack, strict=False):
            channels *= 2 if name == "reduction" else 1
            if last == "reduction":
                first = Halve(older, channels, grid.shifts, searching)
            else:
                first = build_projection(older, channels, searching)
            cell = build_cell(name, channels, grid.shifts)
            self.layers.append(nn.ModuleList([first, build_projection(newer, channels, searching), cell]))
            older, newer = newer, 4 * channels
        self.head = nn.Linear(newer, outputs)

    def forward(self, designs, weights=None):
        older = newer = self.stem(self.encoder(designs))
        for first, second, cell in self.layers:
            older, newer = newer, cell([first(older), second(newer)], weights)
        return self.head(newer.mean((2, 3)))


def build_supernet(space, grid, outputs):
    return Network(
        grid, outputs, space.width, space.get_stack(grid), lambda *cell: MixedCell(space, *cell), True
    )


def build_network(genotype, grid, outputs):
    return Network(
        grid, outputs, genotype.width, genotype.stack, lambda *cell: ChosenCell(genotype, *cell), False
    )


def pair_tensors(model, oracle):
    """For each parameter and running statistic of `model`, the oracle's tensors that it concatenates."""

    def list_state(module, kind):
        found = [each for each in module.modules() if isinstance(each, kind)]
        return [tensor for each in found for tensor in (*each.parameters(), *each.buffers())]

    def pair_modules(module, oracle_modules):
        if hasattr(module, "opaque"):
            for one, other in zip(module.edges, oracle_modules, strict=True):
                for tensor, oracle_tensor in zip(
                    *(each.state_dict(keep_vars=True).values() for each in (one, other)), strict=True
                ):
                    yield tensor, [oracle_tensor]
            return
        units = [each for each in (getattr(module, "first", None), module) if each is not None]
        weights = [
            each for unit in units for part in (unit, getattr(unit, "halving", None)) if part is not None
            for each in part.parameters(recurse=False)
        ]  # fmt: skip
        norms = [tensor for unit in units if unit.norm for tensor in list_state(unit.norm, nn.BatchNorm2d)]
        oracle_states = [
            list_state(each, nn.Conv2d) + list_state(each, nn.BatchNorm2d) for each in oracle_modules
        ]
        yield from zip(weights + norms, zip(*oracle_states, strict=True), strict=True)

    stem = [model.body.stem, *list_state(model.body.norm, nn.BatchNorm2d), *model.head.parameters()]
    oracle_stem = list_state(oracle.stem, nn.Conv2d | nn.BatchNorm2d) + list(oracle.head.parameters())
    yield from zip(stem, zip(oracle_stem), strict=True)
    for layer, (first, second, cell) in zip(model.body.layers, oracle.layers, strict=True):
        yield from pair_modules(layer.older, [first])
        yield from pair_modules(layer.newer, [second])
        if isinstance(cell, ChosenCell):
            for one, other in zip(layer.nodes.edges, cell.edges, strict=True):
                yield from pair_modules(one, [other])
            continue
        for source, outgoing in enumerate(layer.nodes.outgoing_edges):
            edges = [edge for name, edge in cell.edges.items() if name.startswith(f"{source}-")]
            for index, each in enumerate(outgoing.operations):
                yield from pair_modules(each, [edge.operations[index] for edge in edges])


@torch.no_grad()
def copy_state(model, oracle):
    for tensor, parts in pair_tensors(model, oracle):
        for values, part in zip(tensor.flatten().chunk(len(parts)), parts, strict=True):
            part.copy_(values.view_as(part))
