"""Finds the causes of undefined symbols and missing symbol versions. Each gets the first cause that fits."""

from collections.abc import Iterator
from functools import partial

from ....binary.loader.binding import absent_versions
from ....binary.loader.search import Loaded, closure
from ....findings.fault import Fault
from ...installation.installation import Installation
from ...installation.subject import Subject, absent_needs
from .unbound import Unbound


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    lacks_a_library = any(map(absent_needs, subject.objects))
    for loaded in subject.objects:
        references = subject.unresolved(installation.binder, loaded)
        versions = installation.remembered(("versions", loaded), partial(absent_versions, loaded))
        if lacks_a_library:  # the missing library may define any symbol whose version does not name a loaded one
            references = [
                reference
                for reference in references
                if reference.version and isinstance(loaded.needs.get(reference.version.library), Loaded)
            ]
        if references or versions:
            unbound = Unbound(installation, subject, loaded, tuple(references), tuple(versions))
            needed = tuple(library.file for library in closure(loaded))
            key = ("symbols", loaded.path, unbound.references, len(versions), needed, subject.kind)
            yield from installation.remembered(key, partial(_diagnose, unbound))


def _diagnose(unbound: Unbound) -> list[Fault]:
    from . import abi, shadowing, too_old, underlinking  # a clean audit does not need these imports

    faults: list[Fault] = []
    for diagnose in (
        shadowing.diagnose,
        underlinking.excuse_for_hosts,
        abi.diagnose,
        too_old.diagnose,
        underlinking.diagnose,
    ):
        found, unbound = diagnose(unbound)
        faults += found
    return faults
