"""A thread pool for work that releases the GIL.

Numba's `parallel=True` can abort under threads or after a fork, so it is never used. Work is split
into chunks whose bounds do not depend on the thread count, and so neither do the results.
"""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from numbers import Integral
from typing import Any, TypeVar

import joblib
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS before the libraries are listed)
from threadpoolctl import ThreadpoolController

from kernfill.backend import progress

Item = TypeVar("Item")
Result = TypeVar("Result")


class _ThreadBudget:
    """The worker threads that one estimator call may use in addition to the calling thread."""

    def __init__(self, idle_count: int) -> None:
        self.idle_count = idle_count
        self.lock = threading.Lock()

    def acquire(self, requested: int) -> int:
        with self.lock:
            acquired = max(0, min(requested, self.idle_count))
            self.idle_count -= acquired
        return acquired

    def release(self, count: int) -> None:
        with self.lock:
            self.idle_count += count


_thread_budget: ContextVar[_ThreadBudget | None] = ContextVar("thread_budget", default=None)
# The exceptions of each enclosing `parallel_map` call, outermost first.
_failures: ContextVar[tuple[list[BaseException], ...]] = ContextVar("failures", default=())


class _ProcessState:
    """State shared by all callers in one process: the pool, and the limit on BLAS threads."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="kernfill")
        self.lock = threading.Lock()
        self.reference_count = 0
        self.blas_threads: list[int] = []


_process_state = _ProcessState()
if hasattr(os, "register_at_fork"):  # A child process inherits the pool without its threads.
    os.register_at_fork(after_in_child=functools.partial(_ProcessState.__init__, _process_state))


@functools.cache
def _get_blas_libraries() -> Any:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_blas_threads(counts: list[int]) -> None:
    # From threadpoolctl 3.8, the public setter works only in the first thread that called it. The
    # limit here is set by the first caller to enter and removed by the last caller to exit.
    for library, count in zip(_get_blas_libraries(), counts, strict=True):
        getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


@functools.cache
def _get_cpu_count() -> int:
    return int(joblib.cpu_count())


def resolve_n_jobs(n_jobs: int | None) -> int:
    """Return the thread count. None means all cores, or this joblib worker's thread limit."""
    if n_jobs is None:
        thread_limit = os.environ.get("OMP_NUM_THREADS", "")
        if thread_limit.isdecimal() and int(thread_limit):
            return min(_get_cpu_count(), int(thread_limit))
        return _get_cpu_count()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(
            f"n_jobs is {n_jobs!r}. Expected a nonzero integer thread count, or None for all cores."
        )
    return n_jobs if n_jobs > 0 else max(1, _get_cpu_count() + 1 + n_jobs)


@contextlib.contextmanager
def use_threads(n_jobs: int | None) -> Iterator[None]:
    """Let `parallel_map` use `n_jobs` threads, and limit BLAS to one thread within the context.

    An estimator that runs inside another shares the outer one's threads.
    """
    idle_count = resolve_n_jobs(n_jobs) - 1
    token = _thread_budget.set(_thread_budget.get() or _ThreadBudget(idle_count))
    with _process_state.lock:
        if not _process_state.reference_count:
            _process_state.blas_threads = [library.num_threads for library in _get_blas_libraries()]
            _set_blas_threads([1] * len(_get_blas_libraries()))
        _process_state.reference_count += 1
    try:
        yield
    finally:
        _thread_budget.reset(token)
        with _process_state.lock:
            _process_state.reference_count -= 1
            if not _process_state.reference_count:
                _set_blas_threads(_process_state.blas_threads)


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], stage: str = ""
) -> list[Result]:
    """Return `[function(item) for item in items]`, on the threads that `use_threads` allows.

    The calling thread processes items too, so Ctrl-C is handled promptly. A nested call uses only
    idle threads, and stops once one of its items or of an enclosing call's items has raised. An
    exception does not affect later calls. `stage` labels the progress display.
    """
    budget = _thread_budget.get() or _ThreadBudget(0)
    failures: list[BaseException] = []
    failure_lists = (*_failures.get(), failures)
    if len(items) == 1 and not any(failure_lists):
        return [function(items[0])]
    results: list[Any] = [None] * len(items)
    index_counter, completed_counter = itertools.count(), itertools.count(1)
    callback = progress.current_callback.get() if stage else None

    def process_items() -> None:
        _failures.set(failure_lists)
        if callback:
            progress.current_callback.set(None)
        try:
            while not any(failure_lists) and (index := next(index_counter)) < len(items):
                results[index] = function(items[index])
                if callback:
                    callback(stage, next(completed_counter), len(items))
        except BaseException as failure:
            failures.append(failure)

    def run_worker() -> None:
        process_items()
        budget.release(1)

    if callback:
        callback(stage, 0, len(items))
    worker_count = budget.acquire(len(items) - 1)
    futures = [
        _process_state.pool.submit(copy_context().run, run_worker) for _ in range(worker_count)
    ]
    try:
        copy_context().run(process_items)
        if futures:
            budget.release(1)
            wait(futures)
            budget.release(-1)
    except KeyboardInterrupt as interrupt:
        failures.append(interrupt)
    if any(failure_lists):
        raise next(itertools.chain(*failure_lists))
    return results


def consume_with_prefetch(items: Iterable[Item], consume: Callable[[Item], object]) -> None:
    """Call `consume` on each of `items` in order, while the next item is being produced."""
    iterator, sentinel = iter(items), object()
    item: Any = next(iterator, sentinel)
    while item is not sentinel:
        jobs = [functools.partial(consume, item), functools.partial(next, iterator, sentinel)]
        item = parallel_map(lambda job: job(), jobs)[1]


def has_idle_threads() -> bool:
    """Return whether a `parallel_map` call would get additional worker threads."""
    budget = _thread_budget.get()
    return budget is not None and budget.idle_count > 0


def split_range(count: int, max_size: int) -> list[slice]:
    """Split `range(count)` into nearly equal slices of at most `max_size` elements."""
    chunk_count = -(-count // max(1, max_size))
    return [
        slice(count * k // chunk_count, count * (k + 1) // chunk_count) for k in range(chunk_count)
    ]
