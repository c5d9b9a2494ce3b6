"""Finds the files worth opening below the audited paths, without a stat call for each."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from ..findings.fault import Fault, not_checked
from ..host.files import is_within
from ..knowledge import table

_NEVER_ELF = frozenset(table("libraries")["files"]["never_elf"].split())
_NO_ELF_BELOW = ("__pycache__", ".dist-info", ".egg-info", ".git", "-packages/torch/include")
_HOLD_BINARIES = ("bin", "sbin", "lib", "lib64", "libexec", "site-packages")
_SYSTEM = ("/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr", "/var")


@dataclass(eq=False, repr=False)
class Inventory:
    real: Callable[[str], str] = os.path.realpath
    trees: list[str] = field(default_factory=list)  # the real paths of the directories that were walked
    files: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)  # symbolic links to files
    import_folders: list[str] = field(default_factory=list)
    device_sources: set[str] = field(default_factory=set)  # base names
    gaps: list[Fault] = field(default_factory=list)  # the places that were not walked, each with the reason

    def add_tree(self, top: str) -> None:
        """Follows links to directories outside the tree last, so that each file is found once, under its own name."""
        home = self.real(top)
        self.trees.append(home)
        links = self._walk(top)
        for link in links:
            target = self.real(link)
            if not os.path.isdir(target):
                if os.path.basename(link) in _HOLD_BINARIES and not os.path.exists(target):
                    self.gaps.append(not_checked("dangling_link", file=link))
                self.links.append(link)
            elif link.endswith(_NO_ELF_BELOW) or any(is_within(target, tree) for tree in self.trees):
                continue
            elif is_within(home, target) or _is_the_systems(target):
                self.gaps.append(not_checked("link_to_the_system", file=link))
            else:
                self.trees.append(target)
                links += self._walk(link if os.path.realpath(link) == target else target)  # it differs in an image
        self.files.sort()
        self.links.sort()

    def _walk(self, top: str) -> list[str]:
        """Records the files below `top`, and returns the symbolic links among them."""
        folders, links = [top], []
        while folders:
            folder = folders.pop()
            if folder.endswith(("/site-packages", "/dist-packages")):
                self.import_folders.append(folder)
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        _, dot, suffix = entry.name.rpartition(".")
                        if entry.is_dir(follow_symlinks=False):
                            folders += [] if entry.path.endswith(_NO_ELF_BELOW) else [entry.path]
                        elif dot and suffix in ("cu", "hip"):
                            self.device_sources.add(entry.name)
                        elif dot and suffix in _NEVER_ELF:
                            continue
                        elif entry.is_symlink():
                            links.append(entry.path)
                        elif entry.is_file(follow_symlinks=False):
                            self.files.append(entry.path)
            except OSError as error:
                self.gaps.append(not_checked("unreadable", (error.strerror or "").lower(), folder))
        return sorted(links)


def _is_the_systems(folder: str) -> bool:
    """Whether this is a system directory. Deeper ones, such as /usr/local/apps, may hold a site's own software."""
    is_general = folder.count("/") <= 2 or folder.endswith("-linux-gnu") or folder.startswith(("/proc/", "/sys/"))
    return is_general and any(is_within(folder, top) for top in _SYSTEM)
