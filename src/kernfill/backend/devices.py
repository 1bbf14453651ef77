"""Selection of the device for the dense primitives: Numba on the CPU, or a PyTorch device."""

import contextlib
import re
import threading
from collections.abc import Iterator
from contextvars import ContextVar

_current_device: ContextVar[str | None] = ContextVar("device", default=None)
_initialisation_lock = threading.Lock()
_initialised_devices: set[str] = set()


def get_current_device() -> str | None:
    """Return the name of the current PyTorch device, or None if the Numba code is in use."""
    return _current_device.get()


@contextlib.contextmanager
def use_device(name: str) -> Iterator[None]:
    """Run the primitives on "cpu", "cuda" or "cuda:N". "torch:cpu" runs the GPU code on the CPU."""
    device = None if name == "cpu" else _initialise_device(_validate_device(name))
    token = _current_device.set(device)
    try:
        yield
    finally:
        _current_device.reset(token)


def _initialise_device(device: str) -> str:
    """Make the first linear algebra call on `device` under a lock, before worker threads can.

    PyTorch loads the CUDA routines lazily on that call. A concurrent call from a second thread
    fails with "lazy wrapper should be called at most once".
    """
    import torch

    with _initialisation_lock:
        if device not in _initialised_devices:
            torch.linalg.cholesky_ex(torch.eye(2, device=device))
            _initialised_devices.add(device)
    return device


def _validate_device(name: str) -> str:
    match = re.fullmatch(r"torch:cpu|cuda(?::(\d+))?", str(name))
    if not match:
        raise ValueError(f"device is {name!r}. Expected 'cpu', 'cuda' or 'cuda:N', as in 'cuda:1'.")
    try:
        import torch
    except ImportError:
        raise ValueError(
            f"The device {name!r} requires PyTorch. Install kernfill's 'gpu' extra, or use 'cpu'."
        ) from None
    if name == "torch:cpu":
        return "cpu"
    gpu_count = torch.cuda.device_count()
    if int(match[1] or 0) >= gpu_count:
        raise ValueError(
            f"The device {name!r} is not available: PyTorch finds {gpu_count} GPUs. Use 'cpu'."
        )
    return str(name)
