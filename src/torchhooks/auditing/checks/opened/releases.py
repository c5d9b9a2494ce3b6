"""shadowed-library: a library such as cuDNN gets sublibraries of another release than its own."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....binary.loader.search import Loaded
from ....findings.fault import Fault
from ....findings.remedy import Advice, PrependLibraryPath, Remedy, Unload
from ....gpu.cuda.cudnn import Release, release_of, was_replaced
from ...installation.installation import Installation, module_of
from .parts import Part, is_named_by_its_opener


class MixedReleases(NamedTuple):
    opener: str
    folder: str  # the directory that supplies the other release


def spell_release(release: Release) -> str:
    return ".".join(map(str, release))


def release_faults(installation: Installation, opener: Loaded, parts: Sequence[Part]) -> Iterator[Fault]:
    files, distributions = installation.files, installation.distributions
    found = [(part, part.loaded) for part in parts if part.loaded and part.row.same_release]
    home = os.path.dirname(files.real(opener.path))

    def is_mismatched(part: Part, loaded: Loaded) -> bool:
        if os.path.dirname(files.real(loaded.path)) == home:
            return was_replaced(files, distributions, loaded.path)
        ours, theirs = (release_of(files, distributions, library.path) for library in (opener, loaded))
        if ours and theirs:
            return ours != theirs
        own = os.path.join(os.path.dirname(opener.path), os.path.basename(loaded.path))
        return bool(files.elf(own)) and os.path.getsize(files.real(own)) != os.path.getsize(files.real(loaded.path))

    if not any(is_mismatched(*pair) for pair in found):
        return
    found = [(part, loaded) for part, loaded in found if is_named_by_its_opener(installation, part)]
    mismatched = [pair for pair in found if is_mismatched(*pair)]
    if not mismatched:
        return
    ours = release_of(files, distributions, opener.path)
    releases = {release_of(files, distributions, loaded.path) for _, loaded in mismatched}
    # The main library only forwards calls, so a complete set of newer sublibraries works.
    is_a_newer_set = len(mismatched) == len(found) and len(releases) == 1 and bool(ours) and min(releases) > ours
    has_its_own = any(files.elf(os.path.join(os.path.dirname(opener.path), part.name)) for part, _ in mismatched)
    for part, loaded in mismatched:
        folder = os.path.dirname(loaded.path)
        is_in_place = os.path.dirname(files.real(loaded.path)) == home
        remedies = (Advice(),) if is_in_place else _remedies(installation, opener, loaded, has_its_own)
        facts = {
            "ours": spell_release(ours),
            "theirs": "" if is_in_place else spell_release(release_of(files, distributions, loaded.path)),
            "loaded": loaded.path,
            "rule": loaded.search_rule,
            "is_a_newer_set": is_a_newer_set,
        }
        cause = MixedReleases(opener.path, folder)
        yield Fault("shadowed-library", cause, remedies, opener.path, (), part.name, facts)


def _remedies(installation: Installation, opener: Loaded, loaded: Loaded, has_its_own: bool) -> tuple[Remedy, ...]:
    if loaded.place.via != "LD_LIBRARY_PATH":
        return (Advice(),)
    unload = Unload(os.path.dirname(loaded.path), module_of(loaded.path, installation.environment))
    return (unload, PrependLibraryPath(os.path.dirname(opener.path))) if has_its_own else (unload,)
