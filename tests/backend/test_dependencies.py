"""Undocumented behaviour of Numba and threadpoolctl that an upgrade could silently change."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info

from kernfill.backend import jit, progress, threads

SOURCE = """import numpy as np

def get_first(x):
    return x[0]

def allocate_array():
    return np.zeros(3).sum()
"""


@pytest.fixture
def loops(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "loops.py").write_text(SOURCE)
    spec = importlib.util.spec_from_file_location("loops", tmp_path / "loops.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_compilation_is_reported_and_cached_under_the_digest(loops, tmp_path):
    stages, dispatcher = [], jit.compiled(loops.get_first)
    with progress.report_progress(lambda stage, *_: stages.append(stage)):
        assert dispatcher(np.ones(1)) == 1
    assert "Compiling" in stages[0]
    assert list(tmp_path.rglob(f"*{jit.compute_source_digest()}*.nbi"))
    (code,) = dispatcher.inspect_llvm().values()
    assert "cfunc" not in code and "NRT_decref" not in code


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("file_size", [0, 60])
def test_truncated_cache_file_is_replaced(loops, tmp_path, monkeypatch, suffix, file_size):
    monkeypatch.setitem(sys.modules, "loops", loops)

    def count_hits():
        loops.get_first.__qualname__ = "get_first"
        dispatcher = jit.compiled(loops.get_first)
        assert dispatcher(np.ones(1)) == 1
        return dispatcher.stats.cache_hits.total()

    count_hits()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:file_size])
    assert (count_hits(), count_hits()) == (0, 1)


def test_compiled_loops_cannot_allocate(loops):
    with pytest.raises(numba.TypingError, match="Only accept returning of array passed"):
        jit.compiled(loops.allocate_array)()


def test_last_thread_to_exit_restores_the_blas_thread_count():
    def get_thread_counts():
        return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}

    initial_counts = [library.num_threads for library in threads._get_blas_libraries()]
    first, second = threads.use_threads(1), threads.use_threads(1)
    try:
        threads._set_blas_threads([2] * len(initial_counts))
        with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
            assert get_thread_counts() == {2}
            first_thread.submit(first.__enter__).result()
            second_thread.submit(second.__enter__).result()
            first_thread.submit(first.__exit__, None, None, None).result()
            assert get_thread_counts() == {1}
            second_thread.submit(second.__exit__, None, None, None).result()
        assert get_thread_counts() == {2}
    finally:
        threads._set_blas_threads(initial_counts)
