"""Maps between module names and files, as Python's path finder does."""

import os
import re
from collections.abc import Sequence

from ...binary.elf.dynamic import ElfFile
from ...binary.loader.files import Files

_TAG = re.compile(r"\.cpython-(\d)(\d+t?)")
_MODULE_FILE = re.compile(r"\w+(\.abi3|\.cpython-[\w-]+)?\.so")


def tag_version(path: str) -> str:
    """Returns 3.11 for m.cpython-311-x86_64-linux-gnu.so, 3.14t for a free-threaded one, and otherwise nothing."""
    tag = _TAG.search(os.path.basename(path))
    return f"{tag[1]}.{tag[2]}" if tag else ""


def stem_of(path: str) -> str:
    return os.path.basename(path).partition(".")[0]


def is_tagged_as_module(path: str) -> bool:
    name = os.path.basename(path)
    return name.endswith(".so") and bool(_TAG.search(name) or name.endswith(".abi3.so"))


def has_module_name(path: str) -> bool:
    """Whether `import` could find a file of this name."""
    return bool(_MODULE_FILE.fullmatch(os.path.basename(path)))


def has_entry_point(path: str, file: ElfFile) -> bool:
    return any(file.symbols.defines(prefix + os.fsencode(stem_of(path))) for prefix in (b"PyInit_", b"PyModExport_"))


def is_module(path: str, file: ElfFile) -> bool:
    return has_entry_point(path, file) or (is_tagged_as_module(path) and not os.path.basename(path).startswith("lib"))


def dotted_name(path: str, import_folder: str) -> str:
    """Returns the file's module name, or an empty string if a part of its path is not an identifier."""
    parts = [*os.path.relpath(path, import_folder).split("/")[:-1], stem_of(path)]
    return ".".join(parts).removesuffix(".__init__") if all(map(str.isidentifier, parts)) else ""


def module_files(files: Files, folders: Sequence[str], name: str) -> list[str]:
    """Returns the files of module `name` in the first directory that has any: its builds, then its source."""
    for folder in folders:
        for home, stem in ((f"{folder}/{name}", "__init__"), (folder, name)):
            names = [entry for entry in files.names(home) or () if entry.startswith(f"{stem}.")]
            found = sorted(filter(has_module_name, names)) + [entry for entry in names if entry == f"{stem}.py"]
            if found:
                return [f"{home}/{entry}" for entry in found]
    return []
