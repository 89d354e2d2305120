"""Spreads decoding over the cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import cv2

_MOST_WORKERS = 6  # Each may hold a few copies of a 100 MB mammogram.
_work: Callable[[int], Any]


def map_in_parallel[Value](
    work: Callable[[int], Value], items: Sequence[int], crashed: Callable[[int], Value], *, are_large: bool = False
) -> Iterator[Value]:
    """In order. `crashed` stands in for an item whose decoder takes its whole process down.

    No process works on two large items at once.
    """
    workers = min(_MOST_WORKERS, os.cpu_count() or 1)
    if not items:
        return
    if sys.platform != "linux" or threading.active_count() > 1:  # Forking is safe only with a single thread.
        with ThreadPoolExecutor(1 if are_large else workers) as threads:
            yield from threads.map(work, items)
        return
    done, chunk = 0, max(1, min(32, len(items) // (8 * workers)))
    while done < len(items):
        try:
            for value in _forked(work, items[done:], workers, chunk):
                done += 1
                yield value
        except BrokenProcessPool:
            # Go through the next few one at a time, to learn which it was.
            for item in items[done : done + chunk * workers]:
                try:
                    (value,) = _forked(work, [item], 1, 1)
                except BrokenProcessPool:
                    value = crashed(item)
                done += 1
                yield value


def _forked[Value](work: Callable[[int], Value], items: Sequence[int], workers: int, chunk: int) -> Iterator[Value]:
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # Its own threads would not exist in the children.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _adopt, (work,))
    try:
        yield from pool.map(_call, items, chunksize=chunk)
    finally:
        pool.shutdown(cancel_futures=True)
        cv2.setNumThreads(threads)


def _adopt(work: Callable[[int], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends the pool.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _call(item: int) -> Any:
    return _work(item)
