"""A list of routine calls, divided into phases, with a memory plan.

The batch is divided into blocks of `LANES` designs. A phase runs its calls block by block, so that
intermediates stay in cache, and then runs its reductions over the batch. A program supports any
batch size: each argument is an offset from one of the *bases* that are supplied at run time.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilenas.kernels.simd import CACHE_LINE

# Indices of the fixed bases. NULL_BASE is zero; BLOCK, THREAD and MASK differ between threads.
(
    NULL_BASE,
    BLOCK,
    THREAD,
    MASK,
    SHARED,
    GRADIENTS,
    MOMENTA,
    BATCH_SIZE,
    BLOCK_COUNT,
    BLOCK_STRIDE,
    FIRST_TENSOR,
) = range(11)


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory whose offset is assigned once the whole program is recorded.

    Attributes:
        base: A buffer starts as a thread's scratch, and moves to its block once a second phase or a
            reduction uses it.
        first: With `last`, the (phase, call) of its first and last use.
        ready: The first phase that may read it.
    """

    size: int
    base: int = THREAD
    offset: int = 0
    first: tuple[int, int] | None = None
    last: tuple[int, int] = (0, 0)
    ready: int = 0


class Address(NamedTuple):
    """A byte offset within a buffer."""

    buffer: Buffer
    offset: int = 0

    def advance(self, size: int) -> "Address":
        return Address(self.buffer, self.offset + size)


def make_base_address(base: int, offset: int = 0) -> Address:
    """An address, or a number, that is known only when the program runs."""
    return Address(Buffer(0, base), offset)


Argument = Address | int | None
Call = tuple[Any, tuple[Argument, ...]]  # a routine and its arguments


@dataclass
class Phase:
    """Calls for each block, then reductions, then a function that is run by Python."""

    calls: list[Call] = field(default_factory=list)
    reductions: list[Call] = field(default_factory=list)
    host: Callable[[Any], None] | None = None


class Code(NamedTuple):
    """A finished program.

    Attributes:
        words: (n, 2): for each call (argument count, routine), then each argument's (base, offset).
        phases: (phases, 3): where in `words` each one's calls start, its reductions start, and it ends.
        hosts: The Python function that follows a phase.
        sizes: The bytes needed by each BLOCK, by each THREAD and SHARED by all.
        constants: The arrays that `words` points into.
    """

    words: np.ndarray
    phases: np.ndarray
    hosts: dict[int, Callable[[Any], None]]
    sizes: dict[int, int]
    max_argument_count: int
    constants: list[np.ndarray]


class Program:
    """Collects calls in order, and starts a new phase when a call reads the result of a reduction."""

    def __init__(self) -> None:
        self.phases = [Phase(), Phase()]  # the first holds only what `prepare` adds
        self.buffers: list[Buffer] = []
        self.shared_size = 0
        self.constants: dict[int, np.ndarray] = {}

    def allocate(self, size: int) -> Address:
        """Memory for each block."""
        self.buffers.append(Buffer(size + -size % CACHE_LINE))
        return Address(self.buffers[-1])

    def allocate_shared(self, size: int) -> Address:
        """Memory for the whole batch, which reductions write."""
        address = Address(Buffer(size, SHARED, self.shared_size))
        self.shared_size += size
        return address

    def add_constant(self, array: np.ndarray) -> int:
        """Return the address of `array`, and keep `array` alive as long as the code."""
        self.constants[id(array)] = array
        return array.ctypes.data

    def call(self, routine: Any, *arguments: Argument) -> None:
        """Run a routine for each block."""
        buffers = _get_buffers(arguments)
        if any(buffer.ready == len(self.phases) for buffer in buffers):
            self.phases.append(Phase())
        self._record_use(buffers, whole_batch=False)
        self.phases[-1].calls.append((routine, arguments))

    def reduce(self, routine: Any, result: Address | None, *arguments: Argument) -> None:
        """Run a routine once, when every block has finished this phase. Calls wait for its `result`."""
        self._record_use(_get_buffers(arguments), whole_batch=True)
        if result is not None:
            result.buffer.ready = len(self.phases)
        self.phases[-1].reductions.append((routine, (result, *arguments)))

    def prepare(self, routine: Any, *arguments: Argument) -> None:
        """Run a routine that reads no maps once, before the first phase."""
        self.phases[0].reductions.append((routine, arguments))

    def call_host(self, function: Callable[[Any], None], *touched: Address) -> int:
        """End the phase with a Python function, and return the number of phases so far."""
        self._record_use(_get_buffers(touched), whole_batch=True)
        self.phases[-1].host = function
        self.phases.append(Phase())
        return len(self.phases) - 1

    def _record_use(self, buffers: list[Buffer], whole_batch: bool) -> None:
        position = len(self.phases) - 1, len(self.phases[-1].calls)
        for buffer in buffers:
            buffer.first, buffer.last = buffer.first or position, position
            if buffer.base == THREAD and (whole_batch or buffer.first[0] != position[0]):
                buffer.base = BLOCK

    def finish(self) -> Code:
        """Assign the buffers' offsets and encode the calls."""
        used = [(buffer, buffer.first, buffer.last) for buffer in self.buffers if buffer.first]
        sizes = {
            SHARED: self.shared_size,
            THREAD: _assign_offsets([use for use in used if use[0].base == THREAD]),
            BLOCK: _assign_offsets(
                [(buffer, first[:1], last[:1]) for buffer, first, last in used if buffer.base == BLOCK]
            ),
        }
        words: list[int] = []
        bounds = []
        for phase in self.phases:
            bounds.append(len(words) // 2)
            for calls in (phase.calls, phase.reductions):
                for routine, arguments in calls:
                    words += len(arguments), routine.address
                    for each in arguments:
                        if isinstance(each, Address):
                            words += each.buffer.base, each.buffer.offset + each.offset
                        else:
                            words += NULL_BASE, each or 0
                bounds.append(len(words) // 2)
        return Code(
            np.array(words, np.int64).reshape(-1, 2),
            np.array(bounds, np.int64).reshape(-1, 3),
            {index: phase.host for index, phase in enumerate(self.phases) if phase.host},
            sizes,
            max(len(call[1]) for phase in self.phases for call in phase.calls + phase.reductions),
            list(self.constants.values()),
        )


def _get_buffers(arguments: tuple[Argument, ...]) -> list[Buffer]:
    return [argument.buffer for argument in arguments if isinstance(argument, Address)]


def _assign_offsets(lifetimes: list[tuple[Buffer, Any, Any]]) -> int:
    """Assign each (buffer, first, last) an offset, and return the total size in bytes.

    A buffer reuses the most recently freed slot of its size, which is the most likely to be in cache.
    """
    events = [(first, False, buffer) for buffer, first, _ in lifetimes]
    events += [(last, True, buffer) for buffer, _, last in lifetimes]
    free_offsets: defaultdict[int, list[int]] = defaultdict(list)
    end = 0
    for _, released, buffer in sorted(events, key=lambda event: event[:2]):
        if released:
            free_offsets[buffer.size].append(buffer.offset)
        elif free_offsets[buffer.size]:
            buffer.offset = free_offsets[buffer.size].pop()
        else:
            buffer.offset, end = end, end + buffer.size
    return end
