"""The backend interface for cell networks."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol, TypeVar

from torch import Tensor, nn

Maps = TypeVar("Maps")
Pooling = Literal["max", "average"]


class Window(NamedTuple):
    """A window of taps centred on every `stride`-th pixel, so that n pixels become ceil(n / stride).

    A window of even size starts at its pixel. Taps outside the map wrap around if `periodic`, and are
    otherwise omitted.

    Attributes:
        width: The number of tap columns, if it differs from `size`. Only the recorders support it.
        blended_padding: Each tap has a second weight, which applies where the tap wraps around.
    """

    size: int
    stride: int = 1
    periodic: bool = False
    dilation: int = 1
    width: int | None = None
    blended_padding: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.width or self.size

    @property
    def taps(self) -> int:
        """The number of weights from one input channel to one output channel."""
        return self.shape[0] * self.shape[1] * (1 + self.blended_padding)

    @property
    def margins(self) -> tuple[int, int]:
        """How far the taps extend before and after their pixel."""
        return self.dilation * ((self.size - 1) // 2), self.dilation * (self.size // 2)

    def get_output_shape(self, rows: int, columns: int) -> tuple[int, int]:
        """The rows and columns of the result."""
        return -(-rows // self.stride), -(-columns // self.stride)


class Backend(Protocol[Maps]):
    """Operations on (B, channels, rows, columns) maps, in the backend's own representation.

    A *stack* concatenates the maps of E edges as E * C channels, so that one call processes all the
    outgoing edges of a state. Ordinary maps are a stack of one.
    """

    def stem(self, images: Maps, weight: Tensor, window: Window) -> Maps:
        """A full convolution of the network's input, with an (out, in, size, size) weight."""

    def relu(self, maps: Maps) -> Maps:
        """max(maps, 0). A repeated call on the same `maps` returns the cached result."""

    def project(self, stack: Maps, weight: Tensor) -> Maps:
        """A pointwise convolution for each edge, with an (E, out, in) weight."""

    def halve(self, stack: Maps, even: Tensor, odd: Tensor, periodic: bool) -> Maps:
        """For each edge, concatenate a projection of the even pixels and one of the odd pixels."""

    def convolve(
        self, stack: Maps, depthwise: Tensor, pointwise: Tensor, window: Window, norm: nn.BatchNorm2d | None
    ) -> Maps:
        """`norm` if there is one, ReLU, an (E * C, 1, size, size) depthwise convolution, and `project`."""

    def pool(self, stack: Maps, pooling: Pooling, window: Window) -> Maps:
        """The maximum or the mean of each window."""

    def call(self, stack: Maps, modules: Sequence[nn.Module], stride: int) -> Maps:
        """Apply one torch module to each edge."""

    def mix(
        self, terms: Sequence[Maps], norm: nn.BatchNorm2d | None, weights: Tensor | None, addend: Maps | None
    ) -> Maps:
        """addend + the sum over t of weights[t, edge] * norm(terms[t]); arguments that are None are omitted.

        Without `weights` there is a single term. With them, `norm` has no state of its own.
        """

    def repeat(self, maps: Maps, edges: int) -> Maps:
        """A stack of copies."""

    def split(self, stack: Maps, channels: int) -> tuple[Maps, Maps]:
        """The first channels, and the rest."""

    def concatenate(self, parts: Sequence[Maps], groups: int = 1) -> Maps:
        """Concatenate along the channels, then apply a channel shuffle with `groups` groups."""

    def average(self, maps: Maps) -> Maps:
        """Global average pooling."""
