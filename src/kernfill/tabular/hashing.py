"""Salted hashes of labels that a model must recognise but must not store.

The salt is stored with the hashes. Labels cannot be read from a model, and two models cannot be
linked by their hashes, but anyone who has the model can test a candidate label.
"""

import hashlib
import secrets
from collections.abc import Iterable

from kernfill.tabular.cells import Level


def generate_salt() -> str:
    """Return a random salt, independent of `random_state` and of the table."""
    return secrets.token_hex(16)


def hash_labels(labels: Iterable[Level], salt: str) -> list[str]:
    """Return a 96-bit keyed BLAKE2 hash of each label, ignoring case, spacing and type."""
    key = salt.encode()
    return [
        hashlib.blake2b(_canonicalise_label(label), digest_size=12, key=key).hexdigest()
        for label in labels
    ]


def compute_sort_keys(labels: Iterable[Level]) -> list[str]:
    """Return sort keys that do not depend on the salt, and do not reveal alphabetical order."""
    return hash_labels(labels, "")


def _canonicalise_label(label: Level) -> bytes:
    if isinstance(label, float) and label.is_integer():
        label = int(label)  # One missing value converts an integer column to floats.
    return " ".join(str(label).casefold().split()).encode(errors="surrogatepass")
