"""Describes the site as it would be without some of its modules."""

import glob
from collections.abc import Sequence
from fnmatch import fnmatchcase

from ..errors import UsageError
from .module import Module, Options, Refusal


def without(modules: Sequence[Module], names: Sequence[str], options: Options) -> tuple[list[Module], Options]:
    """Modules that load a removed one no longer load. Those that reach it by RPATH or RUNPATH find nothing there."""
    removed = [module for name in names for module in _matching(modules, name)]
    gone, kept = {module.name for module in removed}, []
    for module in modules:
        if module.name in gone:
            continue
        absent = [name for name in module.dependencies if name in gone]
        if absent and not module.refusal:
            refusal = Refusal(f"{absent[0]} would be gone", module.module_file, absent[0])
            module = module._replace(roots=(), refusal=refusal)
        kept.append(module._replace(dependencies=tuple(name for name in module.dependencies if name not in gone)))
    shared = {root for module in kept for root in module.roots}
    return kept, options._replace(removed=sorted({root for module in removed for root in module.roots} - shared))


def _matching(modules: Sequence[Module], name: str) -> list[Module]:
    globs = (glob.escape(name), name, f"{name}/*", f"* {name}", f"{name}@*")
    if found := [module for module in modules if any(fnmatchcase(module.name, pattern) for pattern in globs)]:
        return found
    raise UsageError(f"--without {name} matches no module")
