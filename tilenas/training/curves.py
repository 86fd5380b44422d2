"""TensorBoard curves."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


@contextmanager
def open_curve_writer(
    directory: Path | None, step: int
) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """Yield `write_scalars(step, {tag: value})`. An earlier attempt's points after `step` are hidden.

    SummaryWriter is not used, because its thread meets a full disk with a traceback of its own.
    """
    if directory is None:
        yield lambda step, values: None
        return
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / f"events.out.tfevents.{time.time_ns()}").open("wb") as file:

        def write_event(**content: Any) -> None:
            RecordWriter(file).write(Event(wall_time=time.time(), **content).SerializeToString())
            file.flush()

        def write_scalars(step: int, values: Mapping[str, float]) -> None:
            points = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
            write_event(step=step, summary=Summary(value=points))

        write_event(file_version="brain.Event:2")
        write_event(step=step + 1, session_log=SessionLog(status=SessionLog.START))
        yield write_scalars
