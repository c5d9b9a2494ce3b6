"""Finds damaged files: binaries that cannot be read, and those that a distribution's RECORD lists and that are gone."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..binary.elf.source import ELF_MAGIC
from ..binary.loader.files import Unusable
from ..findings.fault import Fault, not_checked
from ..findings.remedy import Advice
from ..host.files import is_within, read_bytes
from ..host.python.distributions import Distribution
from ..host.python.interpreter import SITE_FOLDER
from ..host.python.modules import dotted_name, has_module_name, is_tagged_as_module, stem_of, tag_version
from .alternatives import is_for_another_torch, without_variant
from .attribution import attributed
from .checks.unreadable import unreadable
from .installation.checked_file import CheckedFile
from .installation.installation import Installation
from .installation.subject import is_placed_as_library

_LARGEST_SEARCHED = 1 << 27
_SMALLEST_PROGRAM = 4096  # bytes
_LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")


class RecordedFileGone(NamedTuple):
    distribution: str


class RecordedFileUnused(NamedTuple):
    distribution: str


def judge_unusable(installation: Installation, path: str, file: Unusable) -> list[CheckedFile]:
    """Returns a file that is no loadable binary with its fault, if it was meant to be one."""
    is_placed = _is_placed_as_binary(installation, path)
    if file.kind == "foreign" and not (is_tagged_as_module(path) and installation.usage.is_imported(path)):
        if ".so" in os.path.basename(path) or _is_in_bin(path) or path in installation.named:
            fault = installation.foreign_file(path, "a machine that torchhooks does not model")
            return [CheckedFile(path, None, (fault,))]
        return []
    is_a_module = is_tagged_as_module(path) or (has_module_name(path) and not stem_of(path).startswith("lib"))
    if file.kind == "not-elf":  # linker scripts are named lib*.so too, and scripts lie in bin
        is_faulty = not os.path.islink(path) and (is_a_module or (is_placed and _is_blank(installation, path)))
    elif file.kind in ("denied", "too-large", "damaged"):
        is_faulty = True
    else:
        is_faulty = is_tagged_as_module(path) and installation.usage.is_imported(path)
    if is_faulty:
        return [CheckedFile(path, None, (unreadable(installation.files, path),)).knowing(is_damaged=is_placed)]
    if path in installation.named:
        return [CheckedFile(path, None, (not_checked("not_a_binary", file.reason, path),))]
    return []


def _is_in_bin(path: str) -> bool:
    return os.path.dirname(path).endswith(("/bin", "/sbin"))


def _is_placed_as_binary(installation: Installation, path: str) -> bool:
    """Whether the file is meant to be loaded or run, as opposed to a sample among some test data."""
    if path in installation.named or is_placed_as_library(path) or is_tagged_as_module(path):
        return True
    may_be_a_program = os.access(installation.files.openable(path), os.X_OK)
    if not (_LIBRARY_NAME.search(path) or may_be_a_program):
        return False
    if owner := installation.distributions.owning(path):
        return bool(_LIBRARY_NAME.search(path)) or owner.recorded_size(path) != 0
    if _LIBRARY_NAME.search(path):
        return (
            bool(installation.packages.holding(path) or SITE_FOLDER.match(path))
            and "/test" not in path[len(installation.packages.import_folder(path)) :]
        )
    return _is_in_bin(path) or "/libexec/" in path


def _is_blank(installation: Installation, path: str) -> bool:
    """Whether the file is empty, all NULs or cut inside its first bytes, as a full disk or quota leaves it."""
    start = read_bytes(installation.files.openable(path), _SMALLEST_PROGRAM)
    if not start:
        owner = installation.distributions.owning(path)
        return os.path.isfile(installation.files.openable(path)) and not (owner and owner.recorded_size(path) == 0)
    return not start.strip(b"\0") or ELF_MAGIC.startswith(start)


def with_lost_files(faults: Sequence[Fault], installation: Installation) -> list[Fault]:
    """Adds a fault for each lost file, in place of the faults that its loss causes."""
    kept, lost = list(faults), list[Fault]()
    for distribution, path in _gone(installation):
        effects = [fault for fault in kept if _follows_from(fault, path, installation)]
        kept = [fault for fault in kept if fault not in effects and not _blames_a_spare(fault, path)]
        name, label = os.path.basename(path), f"{distribution.name} {distribution.version}"
        gone = Fault("missing-library", RecordedFileGone(label), (Advice(),), path, library=name).knowing(
            is_damaged=True
        )
        if effects:
            lost += [replace(gone, user=fault.user or fault.file, fails=fault.fails) for fault in effects]
        elif any(name in file.needed for file in installation.present.values()):
            continue  # nothing misses it, so another copy serves: sites remove bundled libraries for that
        elif _is_used(installation, distribution, path):
            lost.append(gone)
        else:
            lost.append(replace(gone, cause=RecordedFileUnused(label)))
    return kept + [attributed(fault, installation, None, installation.request.package) for fault in lost]


def _gone(installation: Installation) -> Iterator[tuple[Distribution, str]]:
    trees = [*installation.import_folders, *installation.trees]
    above = [found[0] for found in map(SITE_FOLDER.match, installation.trees) if found]  # of an audited package
    for folder in dict.fromkeys([*installation.import_folders, *above]):
        for distribution in installation.distributions.in_folder(folder):
            for path in [*distribution.recorded_libraries, *distribution.possible_programs]:
                if path in installation.present or installation.files.read(path) is not None:
                    continue
                is_audited = any(is_within(path, tree) for tree in trees) and installation.request.selects(path)
                if is_audited and _was_a_binary(distribution, path) and not _has_another_build(installation, path):
                    yield distribution, path


def _was_a_binary(distribution: Distribution, path: str) -> bool:
    if ".so" in os.path.basename(path) or _is_in_bin(path):
        return True
    return (distribution.recorded_size(path) or 0) >= _SMALLEST_PROGRAM and not os.path.basename(path).isupper()


def _has_another_build(installation: Installation, path: str) -> bool:
    """Whether this was a module for another Python than that of its directory."""
    version = installation.interpreter.version if installation.interpreter else ""
    return bool(tag_version(path)) and tag_version(path) != version and f"/python{tag_version(path)}/" not in path


def _follows_from(fault: Fault, path: str, installation: Installation) -> bool:
    if fault.code == "missing-dependency":
        return fault.library == dotted_name(path, installation.packages.import_folder(path))
    return fault.code == "missing-library" and fault.library == os.path.basename(path)


def _blames_a_spare(fault: Fault, path: str) -> bool:
    """Whether the fault is only that an alternative to the lost file was built for another torch."""
    return is_for_another_torch(fault) and without_variant(fault.file) == without_variant(path)


def _is_used(installation: Installation, distribution: Distribution, path: str) -> bool:
    """Whether the distribution's Python code, or one of its other binaries, may import, open or run the file."""
    package, stem = installation.packages.holding(path), stem_of(path)
    if ".so" not in os.path.basename(path):  # a program or a script
        return bool(package and package.has_string(os.path.basename(path)))
    if (
        package is None
        or stem == "__init__"
        or len(distribution.libraries) == 1
        or installation.usage.is_imported(path)
    ):
        return True
    if is_tagged_as_module(path) and not re.search(r"/(_|test)", path[len(package.folder) :]):
        return True  # users import a public module themselves
    name = stem
    if not is_tagged_as_module(path) and package.opens_libraries:  # often under a name that is partly computed
        name = re.split(r"(?<=[a-zA-Z]{3})[\d_-]", stem.removeprefix("lib"))[0]
    word = re.compile(rb"(?<![a-zA-Z0-9])(lib)?" + re.escape(os.fsencode(name)) + rb"(?![a-zA-Z])")
    users = [file for file in distribution.files if file.endswith(".py") and "/tests/" not in file]
    texts = (read_bytes(user, _LARGEST_SEARCHED) for user in [*sorted(users), *distribution.libraries])
    return any(os.fsencode(name) in text and word.search(text) for text in texts)
