"""`DenseBackend` on the fused CPU kernels."""

from collections.abc import Sequence

from torch import Tensor, nn

from tilenas.kernels import dense, silu, tables
from tilenas.kernels.dense_primitives import COLUMNS, ROWS, BlendedKernel
from tilenas.kernels.primitives import Window
from tilenas.kernels.recorder import Recorder
from tilenas.kernels.simd import FLOAT, VECTOR
from tilenas.kernels.tape import LANE_MASK, Planes, Term, Value, Weight


class DenseRecorder(Recorder):
    """Records each `DenseBackend` operation, on a single value, and its gradient."""

    def linear(self, value: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
        out = self._convolve_window(value, weight, Window(1))
        return out if bias is None else self._sum([(out, self.tape.normalise(out, None, 0, Weight(), bias))])

    def project_blocks(self, value: Value, weight: Tensor) -> Value:
        return self._convolve_window(value, weight, Window(2, stride=2))

    def convolve_dense(self, value: Value, kernel: Tensor | BlendedKernel, periodic: bool) -> Value:
        if not isinstance(kernel, BlendedKernel):
            return self._convolve_window(value, kernel, _get_window(kernel, periodic))
        window = _get_window(kernel.weight, periodic)._replace(blended_padding=True)
        return self._convolve_window(value, kernel.stacked, window)

    def _convolve_window(self, value: Value, kernel: Tensor, window: Window) -> Value:
        """A convolution with an (out, taps..., in) kernel."""
        tape, maps, weight = self.tape, value.planes, self.tape.get_weight(kernel)
        result = tape.allocate(len(kernel), *window.get_output_shape(maps.rows, maps.columns))
        out = Value(result, bool(value.requires_grad or weight.gradient))
        per_output = window.taps * maps.channels * FLOAT

        def convolve(target: Planes, source: Planes, transposed: bool) -> Planes:
            table, split = tables.plan_dense(window, maps.rows, maps.columns, transposed)
            start = self.program.add_constant(table)
            self.program.call(
                dense.convolve,
                *(target.address, target.pitch, target.channels),
                *(source.address, source.pitch, source.channels),
                *(weight.address, *((FLOAT, per_output) if transposed else (per_output, FLOAT))),
                *(maps.channels, start, start + split, start + table.nbytes),
            )
            return target

        def backward() -> None:
            gradient = tape.combine(out.gradient)
            if weight.gradient:
                self._record_weight_gradient(gradient, maps, weight, window)
            if value.requires_grad:
                value.gradient.append(Term(convolve(tape.allocate_like(maps), gradient, transposed=True)))

        convolve(result, maps, transposed=False)
        tape.on_backward(backward, out)
        return out

    def _record_weight_gradient(self, gradient: Planes, maps: Planes, weight: Weight, window: Window) -> None:
        table, partial_count = tables.plan_dense_gradient(window, maps.rows, maps.columns)
        start, rows = self.program.add_constant(table), gradient.channels * window.taps
        self.program.call(
            dense.convolve_gradient,
            *(sums := self.tape.allocate_partial_sums(rows, maps.channels, partial_count)),
            *(gradient.address, gradient.pitch, gradient.channels, maps.address, maps.pitch, maps.channels),
            *(window.taps, start, start + table.nbytes),
        )
        self.tape.reduce_partial_sums(weight, rows, maps.channels, sums, partial_count)

    def convolve_depthwise(self, value: Value, kernel: Tensor, periodic: bool) -> Value:
        tape, maps, weight = self.tape, value.planes, self.tape.get_weight(kernel)
        window = _get_window(kernel, periodic)
        taps = tables.plan_depthwise(window, maps.rows, maps.columns)
        result = tape.convolve_depthwise(tape.allocate_like(maps), maps, weight, window.taps, taps)
        out = Value(result, bool(value.requires_grad or weight.gradient))

        def backward() -> None:
            gradient = tape.combine(out.gradient)
            if weight.gradient:
                tape.depthwise_gradient(gradient, maps, weight, window.taps, taps)
            if value.requires_grad:
                transposed = tables.plan_depthwise(window, maps.rows, maps.columns, transposed=True)
                input_gradient = tape.convolve_depthwise(
                    tape.allocate_like(maps), gradient, weight, window.taps, transposed
                )
                value.gradient.append(Term(input_gradient))

        tape.on_backward(backward, out)
        return out

    def norm_silu(self, value: Value, norm: nn.BatchNorm2d) -> Value:
        maps, scaling = value.planes, self.tape.normalise(value, norm, 0, Weight())

        def activate(gradient: Planes | None) -> Planes:
            result = self.tape.allocate_like(maps)
            self.program.call(
                silu.activate,
                *(result.address, gradient and gradient.address, maps.address, scaling.factors),
                *(maps.pitch, maps.channels, maps.pixels, LANE_MASK),
            )
            return result

        out = Value(activate(None), scaling.requires_grad)
        self.tape.on_backward(lambda: scaling.backward(activate(self.tape.combine(out.gradient))), out)
        return out

    def add(self, *values: Value) -> Value:
        return self._sum([(value, None) for value in values])

    def add_scaled(self, value: Value, term: Value, scale: Tensor) -> Value:
        return self.mix([[term]], None, scale, [value])[0]

    def add_broadcast(self, value: Value, term: Value) -> Value:
        return self.add(value, self._resize(term, value.planes.rows, value.planes.columns))

    def mean(self, value: Value, axes: Sequence[int]) -> Value:
        maps = value.planes
        return self._resize(value, 1 if ROWS in axes else maps.rows, 1 if COLUMNS in axes else maps.columns)

    def mix_pixels(self, value: Value, weight: Tensor) -> Value:
        maps = value.planes
        mixed = self.linear(self._transpose(value, maps.channels, 1), weight)
        return self._transpose(mixed, maps.rows, maps.columns)

    def _resize(self, value: Value, rows: int, columns: int) -> Value:
        """Average along an axis that shrinks to one pixel, and repeat along one that grows from one."""
        before, after = (value.planes.rows, value.planes.columns), (rows, columns)
        if before == after:
            return value
        return self._reduce(value, tables.list_resize_sources(before, after), after, use_max=False)

    def reshape_to_column(self, value: Value) -> Value:
        """A view of the same memory."""
        out = Value(value.planes._replace(rows=value.planes.pixels, columns=1), value.requires_grad)

        def backward() -> None:
            gradient = self.tape.combine(out.gradient)
            value.gradient.append(Term(value.planes._replace(address=gradient.address)))

        self.tape.on_backward(backward, out)
        return out

    def _transpose(self, value: Value, rows: int, columns: int) -> Value:
        """Exchange pixels and channels; the former channels form maps of `rows` by `columns`."""
        result = self.tape.allocate(value.planes.pixels, rows, columns)
        return self._rearrange(value, result, VECTOR, result.pitch)

    def flatten(self, value: Value) -> Value:
        maps = value.planes
        result = self.tape.allocate(maps.pixels * maps.channels, 1, 1)
        return self._rearrange(value, result, result.pitch, maps.channels * result.pitch)

    def _rearrange(self, value: Value, result: Planes, *strides: int) -> Value:
        """Copy `value` into `result`, whose byte `strides` are per channel and per pixel of `value`."""
        maps, out = value.planes, Value(result, value.requires_grad)
        source_strides, counts = (maps.pitch, VECTOR), (maps.channels, maps.pixels)
        self.program.call(dense.rearrange, result.address, *strides, maps.address, *source_strides, *counts)

        def backward() -> None:
            gradient, input_gradient = self.tape.combine(out.gradient), self.tape.allocate_like(maps)
            self.program.call(
                dense.rearrange, input_gradient.address, *source_strides, gradient.address, *strides, *counts
            )
            value.gradient.append(Term(input_gradient))

        self.tape.on_backward(backward, out)
        return out


def _get_window(kernel: Tensor, periodic: bool) -> Window:
    return Window(kernel.shape[1], periodic=periodic, width=kernel.shape[2])
