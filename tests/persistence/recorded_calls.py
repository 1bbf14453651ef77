"""Evaluate recorded calls of a model's public methods, and encode their results for JSON.

A call is `{"method": name, "arguments": {...}}`. Released recordings depend on this encoding.
"""

import numpy as np
import pandas as pd


def encode_result(result):
    """Encode `result` as lists and dicts of numbers, strings and None. Times are in days."""
    if isinstance(result, pd.DataFrame):
        return {str(name): encode_result(column) for name, column in result.items()}
    if isinstance(result, pd.Series) and result.dtype.kind == "M":
        epoch = pd.Timestamp("2024", tz=result.dt.tz)
        return encode_result((result - epoch) / pd.Timedelta(days=1))
    if isinstance(result, pd.Series | np.ndarray | np.generic):
        return encode_result(result.tolist())
    if isinstance(result, list | tuple):
        return [encode_result(item) for item in result]
    if pd.isna(result):
        return None
    if isinstance(result, float):
        return float(f"{result:.7g}")
    if hasattr(result, "hour"):
        return (result.hour + result.minute / 60 + result.second / 3600) / 24
    return result


def evaluate_call(model, rows, call):
    """Apply `call` to `rows`, and encode the result. Without `arguments`, read the attribute."""
    member = getattr(model, call["method"])
    return encode_result(member(rows, **call["arguments"]) if "arguments" in call else member)
