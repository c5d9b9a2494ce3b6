"""Makes a run of `eb` resumable: its command, its locks, and the tree of each build."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from easybuild.tools.config import build_option, build_path
from easybuild.tools.filetools import det_lock_path

from ..building.resuming import advice
from ..building.resuming.command import ResumeCommand
from ..building.resuming.conditions import digest
from ..building.resuming.kept import Kept
from ..building.resuming.suites import log_of
from ..host.files import folders_above, is_within, read_bytes
from .wrapping import wrap

_WRAPPER_FOLDER = re.compile(r".*/(rpath_wrappers/[^/]+_wrapper)")
_commands: list[ResumeCommand] = []


def resume_command(*more: str) -> ResumeCommand:
    """Returns the run's command. The first call must come before EasyBuild changes directory or environment."""
    if not _commands:
        script = os.environ.get("EB_SCRIPT_PATH")
        program = [os.path.abspath(script)] if script else [sys.executable, "-m", "easybuild.main"]
        _commands.append(ResumeCommand.of_this_process("eb", [*program, *sys.argv[1:], *more], "EASYBUILD_"))
    return _commands[0]


def builds_anything() -> bool:
    only = ("extended_dry_run", "module_only", "sanity_check_only")
    return not any(map(build_option, only)) and build_option("stop") != "fetch"


def as_it_stands(cfg: Any) -> str:
    """Names a package so that a change to its easyconfig gives another name."""
    return f"{cfg.full_mod_name} {digest(cfg.rawtxt)}"


def _lock_note(path: str) -> str:
    with suppress(OSError):
        return f"{os.stat(path).st_mtime_ns} {path}"
    return ""


def remove_stale_locks() -> None:
    """Removes the locks that a killed attempt has left. One that another run has taken since has another date."""
    command = resume_command()
    if command.is_resumed and command.claim():
        for note in command.noted("lock"):
            if _lock_note(path := note.partition(" ")[2]) == note:
                shutil.rmtree(path, ignore_errors=True)


class Resumable:
    """Follows one easyblock. Whether it is in scope is known only after its old build directory has gone."""

    def __init__(self, block: Any, say: Callable[[str], None]) -> None:
        self.block, self.say, self.command = block, say, resume_command()
        self.is_for_a_build = builds_anything() and not block.cfg.get("module_only")
        self._has_begun = self._has_set_aside = False
        if self.is_for_a_build:
            remove_stale_locks()
            self._note_the_lock()
            wrap(block, "make_builddir", self._making_the_directory)
            wrap(block, "cleanup_step", self._cleaning_up)
            wrap(block, "run_step", self._step)

    @property
    def kept(self) -> Kept | None:
        block = self.block
        return (
            Kept(block.builddir) if self.is_for_a_build and block.builddir and not block.build_in_installdir else None
        )

    def _note_the_lock(self) -> None:
        if note := _lock_note(det_lock_path(self.block.installdir.replace("/", "_"))):
            self.command.note("lock", note)

    @contextmanager
    def _making_the_directory(self) -> Iterator[None]:
        if not self._has_set_aside:  # an iterative build makes it again
            self._has_set_aside, kept = True, self.kept
            with suppress(OSError):
                if kept and self.command.is_resumed:
                    kept.set_aside()
                elif kept:
                    kept.remove()
            if self.command.is_resumed and self.block.full_mod_name in self.command.noted("started"):
                self.say(advice.on_resuming(self.block.full_mod_name, kept))
        yield

    def begin(self) -> None:
        if not self.is_for_a_build or self._has_begun:
            return
        self._has_begun = True
        self.command.write()
        self.command.note("started", self.block.full_mod_name)
        self._note_the_lock()
        self.say(advice.at_the_start(self.command))
        if self.kept:
            self.kept.begin()

    @contextmanager
    def _cleaning_up(self) -> Iterator[None]:
        """The module, the permissions and the test cases come after the clean-up, and may still fail."""
        if self._has_begun and self.kept and build_option("cleanup_builddir"):
            with suppress(OSError):
                self.kept.mark_as_ended()
                self.kept.set_aside()
        yield

    @contextmanager
    def _step(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if type(error).__name__ == "StopException":
                self._finish()
            raise
        has_test_cases = self.block.cfg.get_ref("tests") and not build_option("skip_test_cases")
        if self.block.current_step == ("testcases" if has_test_cases else "package"):
            self.command.note("finished", as_it_stands(self.block.cfg))
            self._finish()

    def _finish(self) -> None:
        if self._has_begun and self.kept:
            self.kept.remove()
            with suppress(OSError):  # as EasyBuild does; this ends at the first directory that is not empty
                for folder in folders_above(self.kept.tree):
                    if is_within(os.path.dirname(folder), os.path.abspath(build_path())):
                        os.rmdir(folder)
        if not self.command.noted("planned"):  # otherwise the hooks see the end of the whole run
            self.command.remove()

    def after_a_failure(self, was_told_to_end: bool) -> str:
        """Tells the maintainer how to go on, and returns the command."""
        if not self.is_for_a_build:
            return ""
        if self.kept and not was_told_to_end:
            self.kept.mark_as_ended()
        self.say(advice.after_a_failure(self.command, filter(None, [self.kept])))
        return str(self.command)


@contextmanager
def steady_compiler_paths(kept: Kept | None) -> Iterator[None]:
    """Gives EasyBuild's RPATH wrappers the same path in each attempt, since CMake puts it into every command."""
    copies = {}
    for folder in os.environ.get("PATH", "").split(":") if kept and os.path.isdir(kept.now) else ():
        if kept and (found := _WRAPPER_FOLDER.fullmatch(folder)) and _is_temporary(folder):
            with suppress(OSError):
                copies[folder] = _copy_wrapper(folder, f"{kept.home}/{found[1]}")
    _replace_on_path(copies)
    try:
        yield
    finally:
        _replace_on_path({copy: folder for folder, copy in copies.items()})


def _is_temporary(folder: str) -> bool:
    """A hook may have EasyBuild keep the wrappers, which then need the script beside them."""
    return os.path.isdir(folder) and not os.path.exists(f"{folder}/../rpath_args.py")


def _copy_wrapper(folder: str, copy: str) -> str:
    os.makedirs(copy, exist_ok=True)
    for name in os.listdir(folder):
        with open(f"{copy}/{name}", "wb") as file:  # a wrapper takes its own directory off PATH
            file.write(read_bytes(f"{folder}/{name}").replace(os.fsencode(folder), os.fsencode(copy)))
        shutil.copymode(f"{folder}/{name}", file.name)
    return copy


def _replace_on_path(folders: dict[str, str]) -> None:
    if folders:
        os.environ["PATH"] = ":".join(folders.get(entry, entry) for entry in os.environ["PATH"].split(":"))


@contextmanager
def copying_the_suites_output(cfg: Any, kept: Kept | None) -> Iterator[None]:
    """Copies run_test.py's output as it comes, so that the next attempt knows what has passed even after a kill."""
    names = ("pretestopts", "testopts")
    before = [cfg.get_ref(name) for name in names]
    is_wanted = "run_test.py" in str(cfg.get_ref("runtest")) and all(isinstance(value, str) for value in before)
    if not (kept and os.path.isdir(kept.now) and is_wanted):
        yield
        return
    log = shlex.quote(log_of(kept.now)).replace("%(", "%%(")
    cfg["pretestopts"] = f"{{ {before[0]}"
    cfg["testopts"] = f'{before[1]}\n}} 2>&1 | tee -a {log}; exit "${{PIPESTATUS[0]}}"'
    try:
        yield
    finally:
        for name, value in zip(names, before):
            cfg[name] = value
