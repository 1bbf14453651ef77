"""Read and write model archives: an uncompressed zip of `model.json` and arrays, without pickle."""

import hashlib
import json
import math
import os
import zipfile
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from kernfill import __version__
from kernfill.persistence.tree import from_json
from kernfill.tabular.atomic_files import open_atomic

FORMAT_VERSION = 3
MAX_MODEL_BYTES = 8 * 2**30
MAX_JSON_BYTES = 256 * 2**20
NOT_A_MODEL_MESSAGE = "is not a kernfill model file. Specify a file that kernfill saved."
_MANIFEST_NAME = "model.json"
_DIGEST_NAME = "seal"


class ModelFormatError(ValueError):
    """A model file cannot be opened. The message is a predicate to append to the file's path."""


def write_archive(records: list[Any], arrays: list[np.ndarray], path: Path) -> None:
    """Write `records` and `arrays` atomically: an existing file at `path` survives a failure."""
    manifest = {"format": "kernfill", "version": FORMAT_VERSION, "written_by": __version__}
    text = json.dumps(manifest | {"parts": records}, allow_nan=False)
    if len(text) > MAX_JSON_BYTES:
        raise ValueError(
            "The model's labels and parameters exceed the size limit of "
            f"{MAX_JSON_BYTES >> 20} MB. Fit fewer columns or categories."
        )
    if len(text) + sum(array.nbytes + 512 for array in arrays) > MAX_MODEL_BYTES:
        raise ValueError(
            f"The model exceeds the size limit of {MAX_MODEL_BYTES >> 30} GB. Fit fewer columns."
        )
    with open_atomic(path, private=True) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST_NAME), text)
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)
        archive.writestr(zipfile.ZipInfo(_DIGEST_NAME), _compute_digest(archive))


def read_tree(stream: IO[bytes]) -> tuple[Any, int]:
    """Return the stored tree, before any migration, and its format version."""
    if stream.read(4) != b"PK\x03\x04":
        raise ModelFormatError(NOT_A_MODEL_MESSAGE)
    with zipfile.ZipFile(stream) as archive:
        manifest = _read_manifest(archive, os.fstat(stream.fileno()).st_size)
        if manifest["version"] > 1 and archive.read(_DIGEST_NAME) != _compute_digest(archive):
            raise ValueError("it has changed since it was saved")
        tree = from_json(manifest, cache(lambda index: _read_array(archive, index)))
        return tree, manifest["version"]


def _compute_digest(archive: zipfile.ZipFile) -> bytes:
    """Hash the members' names, sizes and CRCs. CRCs detect corruption; this detects replacement."""
    members = [member for member in archive.infolist() if member.filename != _DIGEST_NAME]
    lines = sorted(f"{m.filename} {m.file_size} {m.CRC:08x}\n" for m in members)
    return hashlib.sha256("".join(lines).encode()).hexdigest().encode()


def _read_manifest(archive: zipfile.ZipFile, file_size: int) -> dict[str, Any]:
    if _MANIFEST_NAME not in archive.namelist():
        raise ModelFormatError(NOT_A_MODEL_MESSAGE)
    size = sum(member.file_size for member in archive.infolist())
    max_size = min(MAX_MODEL_BYTES, 20 * file_size + 2**20)
    if size > max_size or archive.getinfo(_MANIFEST_NAME).file_size > MAX_JSON_BYTES:
        raise ModelFormatError(
            f"is too large: its uncompressed size is {size:,} bytes. Save the model again."
        )
    with archive.open(_MANIFEST_NAME) as member:
        manifest = json.loads(member.read(MAX_JSON_BYTES))
    if not isinstance(manifest, dict) or manifest.get("format") != "kernfill":
        raise ModelFormatError(NOT_A_MODEL_MESSAGE)
    if manifest["version"] > FORMAT_VERSION:
        raise ModelFormatError(
            f"has format version {manifest['version']}, from a newer kernfill. Upgrade to open it."
        )
    return manifest


def _read_array(archive: zipfile.ZipFile, index: int) -> np.ndarray:
    info = archive.getinfo(f"{index}.npy")
    with archive.open(info) as member:
        np.lib.format.read_magic(member)
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
        elements = np.frombuffer(member.read(info.file_size), dtype)  # It rejects object dtypes.
    if elements.size != math.prod(shape):
        raise ValueError(f"{info.filename} has {elements.size} elements, expected shape {shape}")
    return elements.copy().reshape(shape, order="F" if fortran_order else "C")
