"""Keeps results between runs. Each entry is a file of its own that appears whole, so runs need no lock."""

import hashlib
import io
import os
import pickle
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import UsageError

_CHECKSUM = 32


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


@cache
def this_torchhooks() -> str:
    home = Path(__file__).parent.parent
    sources = sorted([*home.rglob("*.py"), *home.rglob("*.toml")])
    return digest(sys.version, hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest())


def default_folder(environment: Mapping[str, str]) -> str:
    return os.path.join(environment.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "torchhooks")


class _AsValues(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Pickles an Enum member by its value, since some Pythons would write a call of getattr."""
        return (type(value), (value.value,)) if isinstance(value, Enum) else NotImplemented


class _OnlyOurValues(pickle.Unpickler):
    """Loads only our own data classes, so that a file in the cache cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name) if module.startswith("torchhooks.") and "." not in name else None
        if not isinstance(found, type) or not (
            issubclass(found, (tuple, Enum)) or "__dataclass_fields__" in vars(found)
        ):
            raise pickle.UnpicklingError(f"{module}.{name} is not a value")
        return found


def write_whole(path: str, value: object) -> None:
    stream = io.BytesIO()
    _AsValues(stream, protocol=4).dump(value)
    data = stream.getvalue()
    descriptor, partial = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".")
    try:
        with open(descriptor, "wb") as file:
            file.write(hashlib.sha256(data).digest() + data)
        os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(partial)


def read_whole(path: str) -> Any:
    """Returns the stored value, or None if the file is absent or damaged."""
    with suppress(Exception), open(path, "rb") as file:
        checksum, data = file.read(_CHECKSUM), file.read()
        if checksum == hashlib.sha256(data).digest():
            return _OnlyOurValues(io.BytesIO(data)).load()
    return None


class Cache:
    def __init__(self, folder: str) -> None:
        self.folder = os.path.abspath(os.path.join(folder, "site"))
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot keep a cache in {folder}: {error.strerror}; pass --cache") from None

    def get(self, slot: object) -> Any:
        version, value = read_whole(f"{self.folder}/{digest(slot)}") or ("", None)
        return value if version == this_torchhooks() else None

    def put(self, slot: object, value: object) -> None:
        with suppress(OSError):  # a full disk only makes the next run slower
            write_whole(f"{self.folder}/{digest(slot)}", (this_torchhooks(), value))
