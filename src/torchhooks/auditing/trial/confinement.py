"""Keeps a trial from writing into the installation, or leaving anything else behind.

A mount namespace does that best. Where the kernel refuses one, Landlock does it, and child.py blocks Python's own
writes in any case. See mount_namespaces(7) and landlock(7).
"""

import os
import resource
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from ...host.files import folders_above, is_within
from ...host.processes import libc

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
# A remount must repeat these, which statvfs numbers as mount does.
_KEPT_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _NO_NEW_PRIVILEGES = 444, 445, 446, 38
_WRITE_FILE, _CHANGE_DIRECTORY = 0x2, 0x1FF0  # the rights of Landlock's first version

_CACHES = ("TMPDIR", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "MPLCONFIGDIR", "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR")


def confined_environment(environment: Mapping[str, str], scratch: str) -> dict[str, str]:
    """Points caches at `scratch`. The trial runs there, so relative entries of the search paths are made absolute."""
    absolute = {
        name: ":".join(path if path.startswith(("/", "$")) else os.path.abspath(path) for path in value.split(":"))
        for name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
        if (value := environment.get(name))
    }
    return {**environment, **absolute, **dict.fromkeys(_CACHES, scratch), "PYTHONDONTWRITEBYTECODE": "1"}


def outermost(folders: Sequence[str]) -> list[str]:
    """Returns the real paths of those directories that exist and lie in none of the others."""
    trees = set(filter(os.path.isdir, map(os.path.realpath, folders)))
    return sorted(tree for tree in trees if not any(is_within(tree, top) for top in trees - {tree}))


def confinement(read_only: Sequence[str], scratch: str) -> Callable[[], None]:
    """Returns the function that confines a child. It creates `scratch`/unconfined if neither method works."""
    libc()

    def confine() -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for protect in (_mount_read_only, _restrict_with_landlock):
            with suppress(OSError):
                if not read_only or (libc() and protect(read_only, scratch)):
                    return
        open(f"{scratch}/unconfined", "w").close()

    return confine


def _mount_read_only(read_only: Sequence[str], scratch: str) -> bool:
    def mount(path: str, flags: int) -> bool:
        return bool(libc().mount(os.fsencode(path), os.fsencode(path), None, flags, None) == 0)

    user, group = os.geteuid(), os.getegid()
    if libc().unshare(_NEW_MOUNTS) != 0:
        if libc().unshare(_NEW_MOUNTS | _NEW_USERS) != 0:
            return False
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    return (mount("/", _RECURSIVE | _SLAVE) and mount(scratch, _BIND)) and all(
        mount(path, _BIND | _RECURSIVE)
        and mount(path, _REMOUNT | _BIND | _READ_ONLY | os.statvfs(path).f_flag & _KEPT_FLAGS)
        for path in read_only
    )


def _restrict_with_landlock(read_only: Sequence[str], scratch: str) -> bool:
    """Landlock can only grant rights, so this grants writing to all but the installation and the directories above."""
    rules = libc().syscall(_CREATE_RULESET, struct.pack("Q", _WRITE_FILE | _CHANGE_DIRECTORY), 8, 0)
    if rules < 0:
        return False
    above = {folder for path in read_only for folder in ("/", *folders_above(path))}
    beside = {os.path.join(top, name) for top in above if os.access(top, os.R_OK) for name in os.listdir(top)}
    for path in {scratch, *beside} - above - set(read_only):
        with suppress(OSError):
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            rights = _WRITE_FILE | _CHANGE_DIRECTORY if os.path.isdir(path) else _WRITE_FILE
            libc().syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", rights, place), 0)
            os.close(place)
    libc().prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    return bool(libc().syscall(_RESTRICT_SELF, rules, 0) == 0)
