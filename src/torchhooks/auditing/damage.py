"""Finds binaries that a distribution's RECORD lists and that are gone."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..findings.fault import Fault
from ..findings.remedy import Advice
from ..findings.severity import Role
from ..host.files import is_within, read_bytes
from ..host.python.distributions import Distribution
from ..host.python.interpreter import SITE_FOLDER
from ..host.python.modules import dotted_name, is_tagged_as_module, stem_of, tag_version
from .installation.installation import Installation
from .request import Provenance
from .roles import is_for_another_torch, without_variant

_LARGEST_SEARCHED = 1 << 27


class RecordedFileGone(NamedTuple):
    distribution: str


def with_lost_files(faults: Sequence[Fault], installation: Installation) -> list[Fault]:
    """Adds a fault for each lost file that is needed, in place of the faults that its loss causes."""
    request = installation.request
    is_wanted = not (request.only_torch or request.failed_import or request.provenance is Provenance.DEPENDENCY)
    kept, lost = list(faults), list[Fault]()
    for distribution, path in _gone(installation) if is_wanted else ():
        effects = [each for each in kept if _follows_from(each, path, installation)]
        kept = [each for each in kept if each not in effects and not _blames_a_spare(each, path)]
        is_linked = any(os.path.basename(path) in file.needed for file in installation.present.values())
        # If nothing misses a linked library, another copy serves: sites remove bundled ones for that.
        if effects or (not is_linked and _is_named(installation, distribution, path)):
            cause = RecordedFileGone(f"{distribution.name} {distribution.version}")
            fault = Fault("missing-library", cause, (Advice(),), path, library=os.path.basename(path))
            lost += [
                replace(fault, user=each.user or each.file, fails=each.fails, grade=each.grade) for each in effects
            ]
            lost += [] if effects else [fault]
    return kept + [replace(each, role=Role.REQUIRED) for each in lost]


def _gone(installation: Installation) -> Iterator[tuple[Distribution, str]]:
    only = installation.request.only
    above = [found[0] for found in map(SITE_FOLDER.match, installation.trees) if found]  # of an audited package
    for folder in dict.fromkeys([*installation.import_folders, *above]):
        for distribution in installation.distributions.in_folder(folder):
            for path in (each for each in distribution.libraries if each not in installation.present):
                is_audited = folder in installation.import_folders or any(
                    is_within(path, each) for each in installation.trees
                )
                is_ours = is_audited and (only is None or only(path))
                if is_ours and installation.files.read(path) is None and not _has_another_build(installation, path):
                    yield distribution, path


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


def _is_named(installation: Installation, distribution: Distribution, path: str) -> bool:
    """Whether the distribution's Python code, or one of its other binaries, may import or open the file."""
    package, stem = installation.packages.holding(path), stem_of(path)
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
    users = [each for each in distribution.files if each.endswith(".py") and "/tests/" not in each]
    texts = (read_bytes(each, _LARGEST_SEARCHED) for each in [*sorted(users), *distribution.libraries])
    return any(os.fsencode(name) in text and word.search(text) for text in texts)
