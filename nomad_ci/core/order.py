"""Works through jobs side by side, each after those that it depends on."""

import graphlib
import queue
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def _pool(workers: int, halt: threading.Event | None) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool
    except BaseException:
        if halt:
            halt.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def side_by_side(
    work: Callable[[T], R], items: Iterable[T], workers: int = 6, halt: threading.Event | None = None
) -> list[R]:
    with _pool(workers, halt) as pool:
        return list(pool.map(work, items))


def in_order(
    work: Callable[[T], None],
    graph: Mapping[T, Iterable[T]],
    slow: Container[T],
    workers: int,
    halt: threading.Event | None = None,
) -> None:
    """Nodes that are ready together start in the graph's own order, and only the `slow` ones get a thread.

    On an error or Ctrl-C, `halt` tells those under way to give up.
    """
    positions = {node: position for position, node in enumerate(graph)}
    sorter = graphlib.TopologicalSorter(graph)
    sorter.prepare()
    finished = queue.SimpleQueue[Future[None]]()
    running: dict[Future[None], T] = {}
    with _pool(workers, halt) as pool:
        while sorter.is_active():
            ready = sorted(sorter.get_ready(), key=positions.__getitem__)
            for node in ready:
                if node in slow:
                    future = pool.submit(work, node)
                    running[future] = node
                    future.add_done_callback(finished.put)
                else:
                    work(node)
                    sorter.done(node)
            if not ready:
                future = finished.get()
                future.result()
                sorter.done(running.pop(future))
