"""Decides which module is to blame for a fault, and whose files must change."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ..auditing.checks.missing_library import OutOfReach
from ..auditing.installation.families import COMPILER_RUNTIMES, link_name
from ..findings.fault import Fault, NotChecked
from ..host.files import folders_above
from .inspection import Inspection, NoInstallation, NoInterpreter
from .module import Module, bare_name

_UNTOUCHED_SINCE = 3600 * 10**9


class Blame(NamedTuple):
    cause: Hashable  # equal for all faults of the site that share this cause
    origin: str = ""  # the module at fault; empty if the cause lies outside the modules
    why: str = ""  # a key of knowledge/messages/site.toml
    mend: str = ""  # the module to rebuild, where that is not the one with the faulty file
    suspects: tuple[str, ...] = ()  # the modules that may have lost a library, if the system has not


def changed_after(path: str, dependent: str) -> bool:
    """Whether `path` changed after `dependent`. A copy may keep an old mtime, so ctime counts too."""
    try:
        ours, theirs = os.stat(path), os.stat(dependent)
    except OSError:
        return False
    # A later chmod or the like makes the dependent's ctime meaningless.
    is_untouched = abs(theirs.st_ctime_ns - theirs.st_mtime_ns) < _UNTOUCHED_SINCE
    return ours.st_mtime_ns > theirs.st_mtime_ns or (is_untouched and ours.st_ctime_ns > theirs.st_ctime_ns)


class Blamer:
    def __init__(
        self, modules: Mapping[str, Module], inspections: Mapping[str, Inspection], removed: Sequence[str]
    ) -> None:
        self.modules, self.inspections, self.removed = modules, inspections, removed
        # One broken library is asked about by every module that loads it.
        self.real, self._changed_after = cache(os.path.realpath), cache(changed_after)
        self._holders = cache(self._find_holders)
        self._by_root: dict[str, list[str]] = {}
        for module in modules.values():
            for root in {*module.roots, *map(os.path.realpath, module.roots)}:
                self._by_root.setdefault(root, []).append(module.name)

    def owner(self, path: str, user: Module) -> str:
        """Returns the module that owns the path. If several share its directory, the one that `user` loads wins."""
        names = self._holders(path) if path else []
        if len(names) < 2:
            return names[0] if names else ""
        return next((name for name in (user.name, *user.dependencies) if name in names), names[0])

    def _find_holders(self, path: str) -> list[str]:
        for spelling in (os.path.normpath(path), self.real(path)):
            for folder in (spelling, *folders_above(spelling)):
                if names := self._by_root.get(folder):
                    return names
        return []

    def blame(self, module: Module, fault: Fault) -> Blame:
        owner = self.owner(fault.file, module) if fault.file else module.name
        own = Blame((owner, fault.code, repr(fault.cause)), owner, "own" if owner else "system")
        if isinstance(fault.cause, (NotChecked, NoInterpreter)):
            return Blame((fault.code, fault.cause))
        if isinstance(fault.cause, NoInstallation):
            return Blame((owner, "lost"), owner, "own")
        if isinstance(fault.cause, OutOfReach):
            holder = self.modules.get(self.owner(fault.cause.folder, module))
            is_theirs = holder and holder.name != owner and self._changed_after(holder.module_file, fault.file)
            return Blame((holder.name, "path"), holder.name, "path", mend=holder.name) if holder and is_theirs else own
        if fault.code == "missing-library" and fault.library:
            return self._of_absent(module, fault, owner)
        supplier = self._supplier(module, fault, owner)
        provider = self.owner(supplier, module)
        if not supplier or provider == owner:
            return own
        if not provider:
            return Blame(("", link_name(supplier)), why="system")
        if fault.code == "shadowed-library":
            return Blame((provider, "hides", link_name(supplier)), provider, "hides")
        return Blame((provider, "changed"), provider, "changed") if self._changed_after(supplier, fault.file) else own

    def _supplier(self, module: Module, fault: Fault, owner: str) -> str:
        """Returns the library that lacks what the file needs. For a symbol without a version, that is a guess."""
        fields = {**fault.cause._asdict(), **fault.facts}
        named = "" if fault.code == "duplicate-runtime" else fields.get("loaded") or fields.get("twin_library")
        if named or not fault.symbols:
            return str(named or "")
        linked = self.inspections[module.name].needs.get(fault.file, ())
        needs = [path for path in linked if link_name(path) not in COMPILER_RUNTIMES]
        changed = [
            path
            for path in needs
            if self.owner(path, module) not in ("", owner) and self._changed_after(path, fault.file)
        ]
        words = "".join(fault.symbols).lower()
        return max(
            changed, key=lambda path: (bare_name(link_name(path)) in words, os.stat(path).st_ctime_ns), default=""
        )

    def _of_absent(self, module: Module, fault: Fault, owner: str) -> Blame:
        others = [self.modules[name] for name in module.dependencies if name != owner]
        for other in others:
            if blame := self._of_a_former_holder(other, fault):
                return blame
        for other in others:
            if other.roots and not any(map(os.path.isdir, other.roots)):
                return Blame((other.name, "lost"), other.name, "lost", mend=other.name)
        if removed := self._removed(module, fault):
            return Blame((removed, "removed"), removed, "removed")
        # A directory's time changes when a file is taken out of it.
        suspects = [
            other.name
            for other in others
            if any(self._changed_after(folder, fault.file) for folder in other.library_folders)
        ]
        return Blame(("", link_name(fault.library)), why="either" if suspects else "nowhere", suspects=tuple(suspects))

    def _of_a_former_holder(self, other: Module, fault: Fault) -> Blame | None:
        """Blames this dependency if it has replaced the missing library with another release, or has lost it."""
        name, stem = fault.library, link_name(fault.library)
        kin = [library for library in self.inspections[other.name].libraries if link_name(library) == stem]
        paths = [f"{folder}/{library}" for folder in other.library_folders for library in kin if library != name]
        successors = list(filter(os.path.exists, paths))
        if any(self._changed_after(path, fault.file) for path in successors):
            return Blame((other.name, "changed"), other.name, "changed")
        has_lost_its_link = any(os.path.basename(path).startswith(name) for path in successors)
        is_gone = not successors and (kin or other.is_named(stem))
        return (
            Blame((other.name, "lost"), other.name, "lost", mend=other.name) if has_lost_its_link or is_gone else None
        )

    def _removed(self, module: Module, fault: Fault) -> str:
        """Returns the module that a dead RPATH or RUNPATH entry of the file led to, by the layout name/version/lib."""
        entries = map(os.path.normpath, self.inspections[module.name].run_paths.get(fault.file, ()))
        prefixes = dict.fromkeys(prefix for prefix, last in map(os.path.split, entries) if last.startswith("lib"))
        dead = [prefix for prefix in prefixes if prefix in self.removed or not os.path.isdir(prefix)]
        names = ["/".join(prefix.split("/")[-2:]) for prefix in dead]
        stem = bare_name(link_name(fault.library))
        alike = [name for name in names if stem in bare_name(name) or bare_name(os.path.dirname(name)) in stem]
        return (alike or names)[0] if alike or len(names) == 1 else ""
