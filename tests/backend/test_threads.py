"""Chunking, result order, thread limits and exception handling of the thread pool."""

import threading
import time

import pytest

from kernfill.backend.threads import parallel_map, split_range, use_threads


@pytest.mark.parametrize("count, max_size", [(0, 3), (1, 3), (10, 3), (12, 4)])
def test_chunks_partition_the_range(count, max_size):
    chunks = [range(count)[chunk] for chunk in split_range(count, max_size)]
    assert [k for chunk in chunks for k in chunk] == list(range(count))
    assert all(len(chunk) <= max_size for chunk in chunks)


def test_nested_maps_preserve_order_and_respect_the_thread_limit():
    active_count, peak_count, lock = 0, 0, threading.Lock()

    def process_item(k):
        nonlocal active_count, peak_count
        with lock:
            active_count += 1
            peak_count = max(peak_count, active_count)
        time.sleep(0.002)
        with lock:
            active_count -= 1
        return k

    with use_threads(3):
        actual = parallel_map(lambda k: parallel_map(process_item, range(k, k + 8)), [0, 8])
    assert actual == [list(range(8)), list(range(8, 16))]
    assert peak_count == 3


@pytest.mark.parametrize("exception_type", [ValueError, KeyboardInterrupt])
def test_exception_cancels_the_remaining_items(exception_type):
    completed = []

    def process_item(k):
        if k == 3:
            raise exception_type
        time.sleep(0.002)
        completed.append(k)

    with use_threads(2), pytest.raises(exception_type):
        parallel_map(process_item, range(1000))
    assert len(completed) < 100


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_exception_does_not_affect_later_calls(n_jobs):
    def run_after_failure(k):
        with pytest.raises(ZeroDivisionError):
            parallel_map(lambda divisor: 1 / divisor, [1, 0, 2])
        return parallel_map(abs, [-k, k])

    with use_threads(n_jobs):
        assert run_after_failure(1) == [1, 1]
        assert parallel_map(run_after_failure, range(3)) == [[0, 0], [1, 1], [2, 2]]


def test_exception_cancels_nested_calls_in_other_items():
    completed, started = [], threading.Event()

    def process_inner_item(j):
        started.set()
        time.sleep(0.002)
        completed.append(j)

    def process_item(k):
        if k:
            started.wait(10)
            raise KeyError
        parallel_map(process_inner_item, range(1000))

    with use_threads(2), pytest.raises(KeyError):
        parallel_map(process_item, range(2))
    assert len(completed) < 500
