"""TensorBoard's event files."""

import itertools
import statistics
import time
from collections import defaultdict
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from cleanrl_style.runtime.metrics import Rows


class Board:
    """A resumed run writes its whole log again, so that nothing is there twice."""

    def __init__(self, path: Path) -> None:
        earlier = sorted(path.glob("events.out.tfevents.*"))
        self._writer = EventFileWriter(str(path), max_queue_size=1000, flush_secs=10)
        self._kept: set[tuple[int, str]] = set()
        for file in earlier:  # images and histograms, which the log does not hold
            for event in LegacyEventFileLoader(str(file)).Load():
                for value in event.summary.value:
                    if not value.HasField("simple_value"):
                        self._kept.add((event.step, value.tag))
                        self._writer.add_event(event)
            self._writer.flush()
            file.unlink()

    def write(self, rows: Rows) -> None:
        # TensorBoard keeps one value a step, so the evaluation's episodes go in as their mean.
        for step, group in itertools.groupby(rows, lambda row: row["global_step"]):
            columns = defaultdict(list)
            for name, value in itertools.chain.from_iterable(map(dict.items, group)):
                columns[name].append(value)
            del columns["global_step"]
            event = Event(wall_time=time.time(), step=step)
            for name, values in columns.items():
                event.summary.value.add(tag=name, simple_value=statistics.fmean(values))
            self._writer.add_event(event)

    def write_image(self, step: int, name: str, png: bytes, shape: tuple[int, ...]) -> None:
        image = {"height": shape[0], "width": shape[1], "encoded_image_string": png}
        self._write_value(step, tag=name, image=image)

    def write_histogram(self, step: int, name: str, counts: list[int], edges: list[float]) -> None:
        buckets = {"bucket_limit": edges[1:], "bucket": counts, "num": sum(counts)}
        self._write_value(step, tag=name, histo={"min": edges[0], "max": edges[-1], **buckets})

    def _write_value(self, step: int, tag: str, **value: object) -> None:
        if (step, tag) not in self._kept:
            summary = {"value": [{"tag": tag, **value}]}
            self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))

    def close(self) -> None:
        self._writer.close()
