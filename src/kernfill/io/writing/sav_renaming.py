"""Write SPSS variable names that pyreadstat rejects although they are legal, such as "@1".

Each is written under a placeholder of equal byte length, which is then replaced in the file's
dictionary, so that no offset changes. PSPP's "System File Format" describes the records.
"""

import itertools
import mmap
import re
import string
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernfill.io.writing.statistical_names import make_legal_names

_EXTENSION_HEADER = struct.Struct("=4i")  # record type, subtype, element size, element count
_EXTENSION_RECORD_TYPE = 7
_LONG_NAMES, _LONG_STRING_LABELS, _LONG_STRING_MISSING = 13, 21, 22


def choose_placeholders(names: Sequence[str]) -> dict[str, str]:
    """Map each name that does not start with a letter to an unused one that does."""
    used_names, placeholders = {name.casefold() for name in names}, {}
    for name in (name for name in names if not name[0].isalpha()):
        for letters in itertools.product(string.ascii_lowercase, repeat=len(name.encode())):
            candidate = "".join(letters)
            legal_name = make_legal_names([candidate], "SPSS")[candidate]
            if legal_name == candidate and candidate not in used_names:
                placeholders[name] = candidate
                used_names.add(candidate)
                break
    return placeholders


def restore_names(path: Path, placeholders: Mapping[str, str]) -> None:
    """Replace the `placeholders` in the .sav or .zsav file at `path` by their names."""
    if not placeholders:
        return
    names = {placeholder.encode(): name.encode() for name, placeholder in placeholders.items()}
    with path.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as content:
        offset = content.find(struct.pack("=3i", _EXTENSION_RECORD_TYPE, _LONG_NAMES, 1))
        while True:
            record_type, subtype, size, count = _EXTENSION_HEADER.unpack_from(content, offset)
            if record_type != _EXTENSION_RECORD_TYPE:
                break
            start = offset + _EXTENSION_HEADER.size
            offset = start + size * count
            content[start:offset] = _rename_in_record(subtype, content[start:offset], names)


def _rename_in_record(subtype: int, record: bytes, names: Mapping[bytes, bytes]) -> bytes:
    if subtype == _LONG_NAMES:  # SHORT=long pairs, separated by tabs
        return re.sub(rb"(?<==)[^\t]+", lambda match: names.get(match[0], match[0]), record)
    if subtype in (_LONG_STRING_LABELS, _LONG_STRING_MISSING):  # names follow their length
        for placeholder, name in names.items():
            length = struct.pack("=i", len(name))
            record = record.replace(length + placeholder, length + name, 1)
    return record
