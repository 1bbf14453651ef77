"""The on-disk JIT cache under concurrent writers and corrupt files."""

import importlib.util
import itertools
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from kernfill.backend import dense_products, jit


@pytest.fixture
def create_dispatcher(tmp_path, monkeypatch):
    """Each dispatcher has its own cache object on the same files, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "loops.py").write_text("def add(x):\n    return x[0] + x[1]\n")
    spec = importlib.util.spec_from_file_location("loops", tmp_path / "loops.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setitem(sys.modules, "loops", module)

    def compile_function():
        module.add.__qualname__ = "add"
        return jit.compiled(module.add)

    return compile_function


def run_interleaved(cache_files, actions, schedule):
    """Run two actions in threads. `schedule` lists whose file operation comes next."""
    pending, condition = list(schedule), threading.Condition()

    def wrap_operation(writer, operation):
        def run_operation(*arguments):
            with condition:
                assert condition.wait_for(lambda: pending[0] == writer, timeout=30)
                result = operation(*arguments)
                pending.pop(0)
                condition.notify_all()
            return result

        return run_operation

    for writer, cache_file in enumerate(cache_files):
        for name in ("_load_index", "_save_index", "_save_data"):
            setattr(cache_file, name, wrap_operation(writer, getattr(cache_file, name)))
    with ThreadPoolExecutor(2) as executor:
        for future in [executor.submit(action) for action in actions]:
            future.result()
    assert not pending


@pytest.mark.parametrize("difference", ["signature", "processor"])
def test_concurrent_writers_never_cause_a_wrong_cache_hit(create_dispatcher, tmp_path, difference):
    first_key = ((numba.float32[::1],), ("x86_64", "haswell", "+avx2"), ("code", "closure"))
    second_key = ((numba.float64[::1],), *first_key[1:])
    if difference == "processor":
        second_key = (first_key[0], ("x86_64", "skylake-avx512", "+avx512f"), first_key[2])
    for schedule in set(itertools.permutations([0, 0, 0, 1, 1, 1])):
        first_file, second_file, reader = (create_dispatcher()._cache._cache_file for _ in range(3))
        for path in tmp_path.rglob("*.nb?"):
            path.unlink()
        actions = (
            lambda file=first_file: file.save(first_key, "first"),
            lambda file=second_file: file.save(second_key, "second"),
        )
        run_interleaved([first_file, second_file], actions, schedule)
        loaded = reader.load(first_key), reader.load(second_key)
        assert loaded in (("first", "second"), ("first", None), (None, "second")), schedule


def test_a_lost_index_entry_is_compiled_and_cached_again(create_dispatcher, monkeypatch):
    arrays = [np.array([1.5, 2.25], dtype) for dtype in (np.float32, np.float64)]
    for array in arrays:  # Each writer reads the index before the other has written it.
        dispatcher = create_dispatcher()
        monkeypatch.setattr(dispatcher._cache._cache_file, "_load_index", dict)
        dispatcher(array)
    for expected_hits in (1, 2):
        dispatcher = create_dispatcher()
        assert [dispatcher(array) for array in arrays] == [3.75, 3.75]
        assert dispatcher.stats.cache_hits.total() == expected_hits


CORRUPTIONS = {
    "zeroed block": lambda data: data[:-200] + bytes(100) + data[-100:],
    "unknown module": lambda data: pickle.dumps(numba.__version__) + b"cabsent_module\nname\n.",
    "wrong type": lambda data: pickle.dumps(numba.__version__) + pickle.dumps(7),
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_an_unreadable_file_is_replaced(create_dispatcher, tmp_path, suffix, corruption):
    def count_hits():
        dispatcher = create_dispatcher()
        assert dispatcher(np.ones(2)) == 2
        return dispatcher.stats.cache_hits.total()

    count_hits()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert (count_hits(), count_hits()) == (0, 1)


def test_source_digest_covers_exactly_the_modules_with_compiled_code(tmp_path):
    (tmp_path / "step.py").write_text("from kernfill.backend.jit import inlined\nSIZE = 1\n")
    initial_digest = jit.compute_source_digest.__wrapped__(tmp_path)
    (tmp_path / "plain.py").write_text("SIZE = 2\n")
    assert jit.compute_source_digest.__wrapped__(tmp_path) == initial_digest
    (tmp_path / "step.py").write_text("from kernfill.backend.jit import inlined\nSIZE = 2\n")
    assert jit.compute_source_digest.__wrapped__(tmp_path) != initial_digest
    assert jit.compute_source_digest() in dense_products._compute_laplace_kernel.__qualname__
