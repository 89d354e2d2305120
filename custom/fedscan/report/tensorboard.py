"""Learning curves for TensorBoard."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from fedscan.artifacts.results import Results, Round
from fedscan.metrics.catalogue import Catalogue


class CurveLog:
    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)  # A resumed run logs its earlier rounds again.
        self._writer = EventFileWriter(str(folder))
        self._logged: set[tuple[str, int]] = set()

    def write(self, results: Results) -> None:
        for entry in results.rounds[-2:] if self._logged else results.rounds:
            for tag, value in _scalars(entry, results.catalogue):
                if (tag, entry.round) not in self._logged:
                    self._logged.add((tag, entry.round))
                    summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
                    self._writer.add_event(Event(step=entry.round, wall_time=time.time(), summary=summary))
        self._writer.flush()


def _scalars(entry: Round, catalogue: Catalogue) -> Iterator[tuple[str, float]]:
    yield "seconds", entry.seconds
    yield from ((f"loss/{site}", loss) for site, loss in entry.loss.items())
    for site, scores in {"all sites": catalogue.across_sites(entry.validation.values()), **entry.validation}.items():
        yield from ((f"validation_{name}/{site}", estimate.value) for name, estimate in scores.items())
