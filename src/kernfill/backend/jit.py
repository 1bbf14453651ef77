"""Numba JIT decorators for all compiled loops, and their on-disk cache."""

import contextlib
import functools
import hashlib
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

Function = TypeVar("Function", bound=Callable[..., object])

# No `fastmath=True`: it would make `isnan` false. No Numba runtime: the caller allocates all
# arrays, so threads never contend for reference counts, and compiling takes half as long.
# `_nrt` and `no_cfunc_wrapper` are undocumented: test_dependencies.py checks both.
_NUMBA_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


@functools.cache
def compute_source_digest(package: Path = Path(__file__).parents[1]) -> str:
    """Hash every module that holds compiled code, and all of `backend` for its constants."""
    sources = ((path.parent.name, path.read_bytes()) for path in sorted(package.rglob("*.py")))
    compiled_sources = (
        source
        for directory, source in sources
        if directory == "backend" or b"kernfill.backend.jit" in source
    )
    return hashlib.sha256(b"".join(compiled_sources)).hexdigest()[:12]


class _KeyedCacheFile(IndexDataCacheFile):
    """Cache files that processes can write concurrently without a lock.

    Numba numbers the data files, so two processes can choose one name for different signatures or
    processors. Here the name is a digest of the key. A race on the index can then only drop an
    entry, and that function is compiled again, as it is if a file is unreadable.
    """

    def save(self, key: Any, data: Any) -> None:
        digest = hashlib.sha256(repr((self._version, self._source_stamp, key)).encode())
        name = self._data_name(int(digest.hexdigest()[:12], 16))
        payload = self._dump((key, data))
        self._save_data(name, (zlib.crc32(payload), payload))
        self._save_index(self._load_index() | {key: name})

    def load(self, key: Any) -> Any:
        with contextlib.suppress(Exception):  # Unpickling a damaged file can raise any type.
            checksum, payload = self._load_data(self._load_index()[key])
            if checksum == zlib.crc32(payload):
                stored_key, data = pickle.loads(payload)
                return data if stored_key == key else None
        return None

    def _load_index(self) -> dict[Any, str]:
        with contextlib.suppress(Exception):
            return dict(super()._load_index())
        return {}


class _RecoveringCache(FunctionCache):
    """Numba's cache on `_KeyedCacheFile`. A full or read-only disk only prevents saving."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._cache_file = _KeyedCacheFile(
            self._cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def save_overload(self, signature: Any, code: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, code)


def compiled(function: Function) -> Function:
    """Compile on the first call, release the GIL, and cache the code on disk if possible."""
    # The qualified name determines the cache file names. Numba checks only the function's own
    # source file, and would load stale code after a change to a subroutine in another file.
    function.__qualname__ += f"_{compute_source_digest()}"
    dispatcher = numba.njit(**_NUMBA_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # Numba found no writable directory.
        dispatcher._cache = _RecoveringCache(function)  # as `cache=True` does with its own class
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a subroutine that is inlined into compiled loops and never called from Python."""
    decorator = numba.njit(forceinline=True, no_cpython_wrapper=True, **_NUMBA_OPTIONS)
    return cast(Function, decorator(function))


def compiled_subroutine(function: Function) -> Function:
    """Compile a long subroutine of compiled loops. Inlining it would only slow compilation."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_NUMBA_OPTIONS)(function))
