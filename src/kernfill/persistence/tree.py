"""Represent a model as a tree of primitives, arrays and tagged nodes, and convert it to JSON."""

import datetime as dt
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_TEMPORAL_TYPES: dict[str, Any] = {"datetime": dt.datetime, "date": dt.date, "time": dt.time}


@dataclass(frozen=True, eq=False)
class Node:
    """An estimator or one of its components. Nodes and arrays referenced twice stay shared."""

    tag: str
    fields: dict[str, Any]


def map_nodes(tree: Any, convert: Callable[[Node], Any]) -> Any:
    """Return a copy of `tree` with `convert` applied once to each node, in post-order."""
    converted: dict[Node, Any] = {}

    def visit_value(value: Any) -> Any:
        match value:
            case Node():
                if value not in converted:
                    converted[value] = convert(Node(value.tag, visit_value(value.fields)))
                return converted[value]
            case dict():
                return {key: visit_value(item) for key, item in value.items()}
            case list() | tuple():
                return type(value)(map(visit_value, value))
        return value

    return visit_value(tree)


def to_json(root: Any, to_node: Callable[[Any], Node | None]) -> tuple[list[Any], list[np.ndarray]]:
    """Encode `root` as JSON records in dependency order, and the arrays that they reference.

    `to_node` returns an object's tag and fields, or None if its class has no tag.
    """
    records: list[Any] = []
    arrays: list[np.ndarray] = []
    references: dict[int, tuple[Any, Any]] = {}  # Holding each object prevents reuse of its id.

    def encode_items(items: Iterable[Any]) -> list[Any]:
        return [encode_value(item) for item in items]

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) is float and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in references:
            return references[id(value)][0]
        if node := to_node(value):
            fields = {name: encode_value(item) for name, item in node.fields.items()}
            records.append({"tag": node.tag, "fields": fields})
            return references.setdefault(id(value), ({"part": len(records) - 1}, value))[0]
        match value:
            case np.ndarray() if value.dtype == object:
                return {"objects": encode_items(value)}
            case np.ndarray():
                arrays.append(value)
                return references.setdefault(id(value), ({"array": len(arrays) - 1}, value))[0]
            case dt.timedelta():
                return {"seconds": value.total_seconds()}
            case dt.date() | dt.time():
                name = next(name for name, cls in _TEMPORAL_TYPES.items() if isinstance(value, cls))
                return {name: value.isoformat()}
            case Mapping():
                return {"keys": encode_items(value), "values": encode_items(value.values())}
            case tuple():
                return {"tuple": encode_items(value)}
            case Iterable() if not isinstance(value, str | bytes):
                return encode_items(value)
        raise TypeError(
            f"A model file holds no code, so it cannot store this {type(value).__name__}. Use a "
            "named kernel, built-in label types and an integer random_state, or pickle the model."
        )

    encode_value(root)
    return records, arrays


def from_json(manifest: dict[str, Any], read_array: Callable[[int], np.ndarray]) -> Any:
    """Decode the output of `to_json`. Format 1 nests its nodes in `model`, and has no `parts`."""
    nodes: list[Node] = []

    def decode_items(items: Iterable[Any]) -> list[Any]:
        return [decode_value(item) for item in items]

    def decode_value(value: Any) -> Any:
        match value:
            case None | int() | float() | str():
                return value
            case list():
                return decode_items(value)
            case {"array": int(index)}:
                return read_array(index)
            case {"part": int(index)}:
                return nodes[index]
            case {"tuple": list(items)}:
                return tuple(decode_items(items))
            case {"tag": str(tag), "fields": dict()} | {"class": str(tag), "fields": dict()}:
                return Node(tag, {name: decode_value(v) for name, v in value["fields"].items()})
            case {"keys": list(keys), "values": list(values)}:
                mapping = dict(zip(decode_items(keys), decode_items(values), strict=True))
                if len(mapping) < len(keys):
                    raise ValueError("a dictionary has a duplicate key")
                return mapping
            case {"float": str(text)}:
                return float(text)
            case {"objects": list(items)}:
                return np.fromiter(decode_items(items), object)
            case {"seconds": float(seconds)}:
                return dt.timedelta(seconds=seconds)
        ((name, text),) = value.items()
        return _TEMPORAL_TYPES[name].fromisoformat(text)

    for record in manifest.get("parts") or [manifest["model"]]:
        nodes.append(decode_value(record))
    return nodes[-1]
