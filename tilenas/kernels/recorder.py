"""`Backend` on the fused CPU kernels: a primitive adds calls to a program and its gradient to the tape."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from torch import Tensor, nn

from tilenas.kernels import planes, tables
from tilenas.kernels.planes import PAIR
from tilenas.kernels.primitives import Pooling, Window
from tilenas.kernels.tape import Planes, Scaling, Tape, Term, Value, Weight
from tilenas.kernels.workspace import Workspace

Stack = list[Value]  # one value for each edge


class Recorder:
    """A `Backend` that records and does not compute. Results for a value are reused by all its edges."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.program = tape, tape.program

    def stem(self, images: Stack, weight: Tensor, window: Window) -> Stack:
        maps, taps = images[0].planes, window.size**2
        patches = self.tape.allocate(taps * maps.channels, maps.rows, maps.columns)
        for tap in range(taps):
            table = tables.list_neighbours(window, maps.rows, maps.columns, tap)
            self._gather(patches.slice_channels(tap, maps.channels, step=taps), maps, table, use_max=False)
        return [
            self._project([(Value(patches, requires_grad=False), self.tape.get_weight(weight))], len(weight))
        ]

    def relu(self, maps: Stack) -> Stack:
        return [self._relu(value) for value in maps]

    def _relu(self, value: Value) -> Value:
        if "relu" not in value.derived:
            out = value.derived["relu"] = Value(self.tape.activate(Term(value.planes)), value.requires_grad)

            def backward() -> None:
                value.gradient.append(
                    Term(self.tape.activate(Term(out.planes), self.tape.combine(out.gradient)))
                )

            self.tape.on_backward(backward, out)
        return value.derived["relu"]

    def _split_weights(self, tensor: Tensor, edges: int) -> list[Weight]:
        """Split `tensor` into one `Weight` for each edge."""
        return [self.tape.get_weight(tensor, edge * tensor.numel() // edges) for edge in range(edges)]

    def project(self, stack: Stack, weight: Tensor) -> Stack:
        pairs = zip(stack, self._split_weights(weight, len(stack)), strict=True)
        return [self._project([pair], weight.shape[1]) for pair in pairs]

    def halve(self, stack: Stack, even: Tensor, odd: Tensor, periodic: bool) -> Stack:
        corners = [
            [self._pool(value, Window(2, 2, periodic), tap_index=tap) for value in stack] for tap in (0, 3)
        ]
        halves = [
            zip(values, self._split_weights(weight, len(stack)), strict=True)
            for values, weight in zip(corners, (even, odd), strict=True)
        ]
        return [self._project(pairs, even.shape[1]) for pairs in zip(*halves, strict=True)]

    def _project(self, pairs: Sequence[tuple[Value, Weight]], channels: int) -> Value:
        """Project each value of `pairs` to `channels` channels, and concatenate the results."""
        template, tape = pairs[0][0].planes, self.tape
        combined = tape.allocate(len(pairs) * channels, template.rows, template.columns)
        moments = self.program.allocate(combined.channels * PAIR)
        for index, (value, weight) in enumerate(pairs):
            first = index * channels
            tape.multiply(
                combined.slice_channels(first, channels), value.planes, weight, moments.advance(first * PAIR)
            )
        out = Value(
            combined, any(value.requires_grad or weight.gradient for value, weight in pairs), moments=moments
        )

        def backward() -> None:
            gradient = tape.combine(out.gradient)
            for index, (value, weight) in enumerate(pairs):
                part = gradient.slice_channels(index * channels, channels)
                if weight.gradient:
                    tape.multiply_gradient(part, value.planes, weight)
                if value.requires_grad:
                    value.gradient.append(Term(tape.multiply_transposed(part, value.planes.channels, weight)))

        tape.on_backward(backward, out)
        return out

    def convolve(
        self, stack: Stack, depthwise: Tensor, pointwise: Tensor, window: Window, norm: nn.BatchNorm2d | None
    ) -> Stack:
        stack = stack if norm else self.relu(stack)
        scalings = [
            self.tape.normalise(value, norm, edge, Weight()) if norm else None
            for edge, value in enumerate(stack)
        ]
        weights = self._split_weights(depthwise, len(stack)), self._split_weights(pointwise, len(stack))
        return [self._convolve(window, *edge) for edge in zip(stack, scalings, *weights, strict=True)]

    def _convolve(
        self, window: Window, value: Value, scaling: Scaling | None, depthwise: Weight, pointwise: Weight
    ) -> Value:
        """Store only the result: recomputing the intermediates in cache is as fast as loading them."""
        tape, maps, size = self.tape, value.planes, window.size**2
        shape = maps.channels, *window.get_output_shape(maps.rows, maps.columns)
        taps = tables.plan_depthwise(window, maps.rows, maps.columns)

        def activate() -> Planes:
            return tape.activate(Term(maps, scaling.factors)) if scaling else maps

        def filter_planes(active: Planes) -> Planes:
            return tape.convolve_depthwise(tape.allocate(*shape), active, depthwise, size, taps)

        requires_grad = (scaling or value).requires_grad
        out = Value(tape.allocate(*shape), bool(requires_grad or depthwise.gradient or pointwise.gradient))
        out.moments = self.program.allocate(maps.channels * PAIR)
        tape.multiply(out.planes, filter_planes(activate()), pointwise, out.moments)

        def backward() -> None:
            gradient = tape.combine(out.gradient)
            active = activate() if depthwise.gradient or pointwise.gradient else maps
            if pointwise.gradient:
                tape.multiply_gradient(gradient, filter_planes(active), pointwise)
            gradient = tape.multiply_transposed(gradient, maps.channels, pointwise)
            if depthwise.gradient:
                tape.depthwise_gradient(gradient, active, depthwise, size, taps)
            if not requires_grad:
                return
            transposed = tables.plan_depthwise(window, maps.rows, maps.columns, transposed=True)
            backpropagate = partial(
                tape.convolve_depthwise, maps=gradient, weight=depthwise, size=size, taps=transposed
            )
            if scaling:
                scaling.backward(
                    tape.activate(Term(maps, scaling.factors), backpropagate(tape.allocate_like(maps)))
                )
            elif "running sum" in value.derived:
                backpropagate(value.derived["running sum"], accumulate=True)
            else:
                value.derived["running sum"] = backpropagate(tape.allocate_like(maps))
                value.gradient.append(Term(value.derived["running sum"]))

        tape.on_backward(backward, out)
        return out

    def pool(self, stack: Stack, pooling: Pooling, window: Window) -> Stack:
        return [self._pool(value, window, use_max=pooling == "max") for value in stack]

    def _pool(
        self, value: Value, window: Window, use_max: bool = False, tap_index: int | None = None
    ) -> Value:
        key, maps = (window, use_max, tap_index), value.planes
        if key not in value.derived:
            table = tables.list_neighbours(window, maps.rows, maps.columns, tap_index)
            value.derived[key] = self._reduce(
                value, table, window.get_output_shape(maps.rows, maps.columns), use_max
            )
        return value.derived[key]

    def _reduce(self, value: Value, table: np.ndarray, shape: tuple[int, int], use_max: bool) -> Value:
        maps, pooled = value.planes, self.tape.allocate(value.planes.channels, *shape)
        self._gather(pooled, maps, table, use_max)
        out = Value(pooled, value.requires_grad)

        def backward() -> None:
            gradient, input_gradient = self.tape.combine(out.gradient), self.tape.allocate_like(maps)
            inputs, maxima = (maps.address, pooled.address) if use_max else (None, None)
            self.program.call(
                planes.unpool,
                *(input_gradient.address, inputs, maps.pitch, gradient.address, maxima, pooled.pitch),
                *(maps.channels, pooled.pixels, self.program.add_constant(table), int(use_max)),
            )
            value.gradient.append(Term(input_gradient))

        self.tape.on_backward(backward, out)
        return out

    def _gather(self, out: Planes, maps: Planes, table: np.ndarray, use_max: bool) -> None:
        self.program.call(
            planes.pool,
            *(out.address, out.pitch, maps.address, maps.pitch, maps.channels, out.pixels),
            *(self.program.add_constant(table), int(use_max)),
        )

    def average(self, maps: Stack) -> Stack:
        return [
            self._reduce(
                maps[0],
                tables.list_resize_sources((maps[0].planes.rows, maps[0].planes.columns), (1, 1)),
                (1, 1),
                use_max=False,
            )
        ]

    def call(self, stack: Stack, modules: Sequence[nn.Module], stride: int) -> Stack:
        return [self._call(value, module, stride) for value, module in zip(stack, modules, strict=True)]

    def _call(self, value: Value, module: nn.Module, stride: int) -> Value:
        maps = value.planes
        gradients = {name: self.tape.get_weight(each).gradient for name, each in module.named_parameters()}
        gradient_offsets = {name: address.offset for name, address in gradients.items() if address}
        result = self.tape.allocate(
            maps.channels, *Window(1, stride).get_output_shape(maps.rows, maps.columns)
        )
        out = Value(result, value.requires_grad or bool(gradient_offsets))
        host_function = partial(
            Workspace.call, module=module, stride=stride, maps=maps, out=result, keep_graph=out.requires_grad
        )
        self.program.call_host(host_function, maps.address, result.address)

        def backward() -> None:
            gradient, input_gradient = self.tape.combine(out.gradient), self.tape.allocate_like(maps)
            host_function = partial(
                Workspace.call_backward,
                module=module,
                forward_output=result,
                gradient=gradient,
                out=input_gradient,
                gradient_offsets=gradient_offsets,
            )
            self.program.call_host(host_function, gradient.address, input_gradient.address)
            value.gradient.append(Term(input_gradient))

        self.tape.on_backward(backward, out)
        return out

    def mix(
        self,
        terms: Sequence[Stack],
        norm: nn.BatchNorm2d | None,
        weights: Tensor | None,
        addend: Stack | None,
    ) -> Stack:
        edges = len(terms[0])

        def scale_term(value: Value, edge: int, term: int) -> tuple[Value, Scaling | None]:
            if norm is None and weights is None:
                return value, None
            return value, self.tape.normalise(
                value, norm, edge, self.tape.get_weight(weights, term * edges + edge)
            )

        # Record all statistics before the first sum, so that they need only one phase boundary.
        sums = [
            [scale_term(stack[edge], edge, term) for term, stack in enumerate(terms)] for edge in range(edges)
        ]
        return [
            self._sum([*parts, (addend[edge], None)] if addend else parts) for edge, parts in enumerate(sums)
        ]

    def _sum(self, parts: Sequence[tuple[Value, Scaling | None]]) -> Value:
        total = self.tape.combine(
            [Term(value.planes, scaling and scaling.factors) for value, scaling in parts]
        )
        out = Value(total, any((scaling or value).requires_grad for value, scaling in parts))

        def backward() -> None:
            gradient = self.tape.combine(out.gradient)
            for value, scaling in parts:
                if scaling:
                    scaling.backward(gradient)
                else:
                    value.gradient.append(Term(gradient))

        self.tape.on_backward(backward, out)
        return out

    def repeat(self, maps: Stack, edges: int) -> Stack:
        return maps * edges

    def split(self, stack: Stack, channels: int) -> tuple[Stack, Stack]:
        value, maps = stack[0], stack[0].planes
        if channels == maps.channels:
            return stack[:1], stack[1:]
        spans = (0, channels), (channels, maps.channels - channels)
        first, rest = (Value(maps.slice_channels(*span), value.requires_grad) for span in spans)

        def backward() -> None:
            gradient = self.tape.allocate_like(maps)
            for part, span in zip((first, rest), spans, strict=True):
                self.tape.combine(part.gradient, gradient.slice_channels(*span))
            value.gradient.append(Term(gradient))

        self.tape.on_backward(backward, first, rest)
        return [first], [rest]

    def concatenate(self, parts: Sequence[Stack], groups: int = 1) -> Stack:
        values = [value for part in parts for value in part]
        sizes, template = [value.planes.channels for value in values], values[0].planes
        out = Value(
            self.tape.allocate(sum(sizes), template.rows, template.columns),
            any(each.requires_grad for each in values),
        )
        group_size = sum(sizes) // groups

        def match_channels(index: int, source: Planes, combined: Planes) -> list[tuple[Planes, Planes]]:
            """Pair the channels of one value with those of the result. Shuffled values hold whole groups."""
            start = sum(sizes[:index])
            if groups == 1:
                return [(source, combined.slice_channels(start, source.channels))]
            starts = range(0, source.channels, group_size)
            return [
                (
                    source.slice_channels(first, group_size),
                    combined.slice_channels((start + first) // group_size, group_size, groups),
                )
                for first in starts
            ]

        for index, value in enumerate(values):
            for source, shuffled in match_channels(index, value.planes, out.planes):
                self.tape.combine([Term(source)], shuffled)

        def backward() -> None:
            combined = self.tape.combine(out.gradient)
            for index, value in enumerate(values):
                if groups == 1:
                    gradient = combined.slice_channels(sum(sizes[:index]), sizes[index])
                else:
                    gradient = self.tape.allocate_like(value.planes)
                    for source, shuffled in match_channels(index, gradient, combined):
                        self.tape.combine([Term(shuffled)], source)
                value.gradient.append(Term(gradient))

        self.tape.on_backward(backward, out)
        return [out]
