"""Dispatch between the CPU and PyTorch implementations of a primitive."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from kernfill.backend.devices import get_current_device

Function = TypeVar("Function", bound=Callable[..., Any])


def primitive(function: Function) -> Function:
    """Dispatch to the function of the same name in `torch_backend` when a PyTorch device is set."""

    @functools.wraps(function, updated=())
    def dispatch_call(*arguments: Any) -> Any:
        if get_current_device() is None:
            return function(*arguments)
        from kernfill.backend import torch_backend  # PyTorch is optional, and slow to import.

        return getattr(torch_backend, function.__name__)(*arguments)

    return cast(Function, dispatch_call)
