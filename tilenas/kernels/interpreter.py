"""Runs the phases of a program, with its blocks distributed over threads.

Threads claim blocks dynamically and use no barrier, so a thread that is descheduled between two blocks
delays no other. Several threads therefore still help on a loaded machine.
"""

import ctypes
import sys
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from tilenas.kernels.program import BLOCK, BLOCK_COUNT, BLOCK_STRIDE, MASK, THREAD, Code
from tilenas.kernels.simd import CACHE_LINE, VECTOR, intrinsic, invoke
from tilenas.kernels.threads import use_numba_threads

# Byte offsets, one cache line each: the current phase, the finished block count, and each block's claim.
PHASE, DONE, FIRST_CLAIM = 0, CACHE_LINE, 2 * CACHE_LINE

if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
_YIELD = ctypes.cast(_yield, ctypes.c_void_p).value


def _make_atomic_intrinsic(operation: str) -> Any:
    """An intrinsic that applies `operation` to the int64 at an address and returns the old value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], ir.IntType(64).as_pointer())
        return builder.atomic_rmw(operation, pointer, values[1], "seq_cst")

    return intrinsic(lambda _, address, value: (numba.int64(numba.int64, numba.int64), generate))


_fetch_add, _fetch_max = _make_atomic_intrinsic("add"), _make_atomic_intrinsic("max")


@numba.njit(cache=True, nogil=True)
def _interpret(words: np.ndarray, start: int, stop: int, bases: np.ndarray, arguments: np.ndarray) -> None:
    while start < stop:
        count = words[start, 0]
        for index in range(count):
            arguments[index] = bases[words[start + 1 + index, 0]] + words[start + 1 + index, 1]
        invoke(words[start, 1], arguments.ctypes.data)
        start += 1 + count


@numba.njit(cache=True, nogil=True)
def _run_worker(
    words: np.ndarray,
    phases: np.ndarray,
    bases: np.ndarray,
    arguments: np.ndarray,
    block_range: tuple[int, int],
    counters: int,
    yield_function_address: int,
) -> None:
    """One thread's loop. The thread that finishes a phase runs its reductions and starts the next phase."""
    memory, masks, blocks = bases[BLOCK], bases[MASK], bases[BLOCK_COUNT]
    first, stop = block_range
    for phase in range(len(phases)):
        for attempt in range(blocks):
            # Its own range first, which is in its cache; then the other ranges, in reverse order.
            block = first + attempt if first + attempt < stop else (stop - 1 - attempt) % blocks
            if _fetch_max(counters + FIRST_CLAIM + block * CACHE_LINE, phase + 1) > phase:
                continue
            bases[BLOCK], bases[MASK] = memory + block * bases[BLOCK_STRIDE], masks + block * VECTOR
            _interpret(words, phases[phase, 0], phases[phase, 1], bases, arguments)
            if _fetch_add(counters + DONE, 1) + 1 == (phase + 1) * blocks:
                bases[BLOCK] = memory
                _interpret(words, phases[phase, 1], phases[phase, 2], bases, arguments)
                _fetch_add(counters + PHASE, 1)
        while _fetch_add(counters + PHASE, 0) <= phase:
            invoke(yield_function_address, 0)


@numba.njit(cache=True, nogil=True, parallel=True)
def _run_workers(
    words: np.ndarray,
    phases: np.ndarray,
    bases: np.ndarray,
    arguments: np.ndarray,
    block_bounds: np.ndarray,
    counters: int,
    yield_function_address: int,
) -> None:
    for thread in numba.prange(len(bases)):
        block_range = block_bounds[thread], block_bounds[thread + 1]
        _run_worker(
            words, phases, bases[thread], arguments[thread], block_range, counters, yield_function_address
        )


def run_phases(code: Code, first: int, stop: int, bases: list[int], scratch: list[int]) -> None:
    """Run phases on one thread for each `scratch` address."""
    threads, blocks, phases = len(scratch), bases[BLOCK_COUNT], code.phases[first:stop]
    # Padding each thread's row by a cache line avoids false sharing.
    table = np.tile(np.array(bases + [0] * CACHE_LINE, np.int64), (threads, 1))
    table[:, THREAD] = scratch
    arguments = np.empty((threads, code.max_argument_count + CACHE_LINE), np.int64)
    counters = np.zeros((FIRST_CLAIM + blocks * CACHE_LINE) // 8, np.int64)
    synchronisation: Any = counters.ctypes.data, _YIELD
    if threads == 1:
        _run_worker(code.words, phases, table[0], arguments[0], (0, blocks), *synchronisation)
        return
    with use_numba_threads(threads):
        block_bounds = np.arange(threads + 1) * blocks // threads
        _run_workers(code.words, phases, table, arguments, block_bounds, *synchronisation)
