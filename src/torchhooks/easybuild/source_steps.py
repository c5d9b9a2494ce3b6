"""Wraps the steps that compile one source: the package itself, a component or an extension."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ..auditing.request import Request
from ..building.compilation import Compilation
from ..building.cuda.plan import ARCH_LIST
from ..building.description import Build
from ..building.patches import files_changed_by
from ..building.plan import TARGET_LISTS
from ..building.supervisor import Supervisor
from ..knowledge import table
from .environments import environment_of_tests
from .gpus import gpus_for, package_gpus
from .layers import Layers, layered
from .parameters import raw
from .recipe import build_commands, copied_list, has_tests, roots, stated_build, with_source
from .requests import request_for
from .resuming import copying_the_suites_output, steady_compiler_paths
from .wrapping import wrap

_STEPS = ("configure_step", "build_step", "test_step", "install_step")
_SEARCH_PATHS = ("PATH", "PYTHONPATH")  # we put one directory in front of each


class SourceSteps:
    """Sets our variables only while one of the steps runs, so that none leaks to the next source."""

    def __init__(self, block: Any, layers: Layers, supervisor: Supervisor) -> None:
        self.block, self.layers, self.supervisor = block, layers, supervisor
        self.settings = layered(layers)
        self.compilation: Compilation | None = None
        self._running = False
        self._current = ""  # the step
        for step in _STEPS:
            wrap(block, step, partial(self._step, step))
        wrap(block, "py_post_install_shenanigans", self._after_an_installation)

    @property
    def top(self) -> str | None:
        """The directory in which EasyBuild applies this source's patches."""
        if getattr(self.block, "is_extension", False):
            return getattr(self.block, "ext_dir", None)
        return self.block.src[0]["finalpath"] if self.block.src else None

    def _describe(self) -> Build:
        block = self.block
        build = stated_build(block.cfg, block.name, str(block.version), {}, self.settings, os.environ)
        start, is_extension = block.cfg["start_dir"], getattr(block, "is_extension", False)
        # An extension that comes as a wheel has no source directory of its own.
        is_unpacked = not is_extension or getattr(block, "ext_dir", None)
        source = start if start and is_unpacked and os.path.isdir(start) else None
        patched = files_changed_by(patch["path"] for patch in block.patches or () if "path" in patch)
        folders = [source] if source and is_extension else [block.builddir]
        build = replace(build, build_folders=folders, patched=patched, has_tests=self._has_tests)
        wheel = block.src if isinstance(block.src, str) and block.src.endswith(".whl") else None
        return with_source(build, source or wheel, getattr(block, "python_cmd", None))

    @contextmanager
    def _step(self, step: str) -> Iterator[None]:
        if self._current:  # one step calls another
            yield
            return
        with package_gpus(self.block.cfg, self.settings), self._planned_step(step):
            yield

    @contextmanager
    def _planned_step(self, step: str) -> Iterator[None]:
        if not self._running:
            self.compilation = self.supervisor.source_ready(self._describe, self.settings)
            self._running = True
        try:
            self._current = step
            with steady_compiler_paths(self.supervisor.kept), self._variables(), self._before(step):
                yield
        except BaseException:
            self.supervisor.sources_built(succeeded=False, only=self.compilation)
            raise
        finally:
            self._current = ""
        if step == _STEPS[-1]:
            self._running = False  # an iterative build starts again
            self.supervisor.sources_built(succeeded=True, only=self.compilation)

    @property
    def _has_tests(self) -> bool:
        """A Python package's `runtest` is True by default, and it then has no test command."""
        is_only_a_default = (
            hasattr(self.block, "testcmd") and not self.block.testcmd and raw(self.block.cfg, "runtest") is True
        )
        return has_tests(self.block) and not is_only_a_default

    @contextmanager
    def _before(self, step: str) -> Iterator[None]:
        if step == "build_step" and self.compilation:
            self.compilation.before_building(build_commands(self.block.cfg))
        if step != "test_step" or not self._has_tests:
            yield
            return
        if not getattr(self.block, "testinstall", False):
            self._audit_before_tests("")
        with copying_the_suites_output(self.block.cfg, self.supervisor.kept):
            yield

    @contextmanager
    def _after_an_installation(self) -> Iterator[None]:
        """A Python package's test step may install it into a temporary directory, and calls this before the tests."""
        yield
        if self._current == "test_step" and self._has_tests:
            self._audit_before_tests(getattr(self.block, "pypkg_test_installdir", None) or "")

    def _audit_before_tests(self, installed: str) -> None:
        is_torch = bool(self.compilation and self.compilation.build.is_torch)
        owner = getattr(self.block, "master", self.block)
        if is_torch or not (owner.cfg.get_ref("postinstallcmds") or owner.cfg.get_ref("postinstallpatches")):
            self.supervisor.before_tests(self.compilation, installed, partial(self._request_before_tests, owner))

    def _request_before_tests(self, owner: Any, paths: Sequence[str]) -> Request:
        environment = environment_of_tests(owner, self.block.cfg)
        request = request_for(owner, paths, environment, self.settings)
        gpus = gpus_for(self.block.cfg, self.settings)
        return replace(request, search=roots(environment), gpus=gpus, package=self.block.name)

    @contextmanager
    def _variables(self) -> Iterator[None]:
        ours = dict(self.compilation.variables) if self.compilation else {}
        prepended = {name: ours.pop(name).partition(":")[0] for name in _SEARCH_PATHS if name in ours}
        before = dict(os.environ)
        os.environ.update(ours)
        for name, folder in prepended.items():
            os.environ[name] = f"{folder}:{before[name]}" if before.get(name) else folder
        try:
            yield
        finally:
            theirs = self._restore(ours, before, prepended)
        # An extension's easyblock that only copies the site's setting has made no choice of its own.
        is_copy = ARCH_LIST in ours and theirs.get(ARCH_LIST) == copied_list(self.block.cfg)
        if is_copy and self.compilation and not self.compilation.build.is_torch:
            del theirs[ARCH_LIST]
        if theirs and self.compilation:
            self.compilation.recipe_has_set(theirs)
            # Manage the easyblock's values like ours, because EasyBuild 4 would let them outlive these steps.
            self.compilation.variables.update(theirs)

    def _restore(self, ours: dict[str, str], before: dict[str, str], prepended: dict[str, str]) -> dict[str, str]:
        """Restores the environment, and returns the values that the easyblock gave our variables during the step."""
        for name, folder in prepended.items():
            rest = ":".join(entry for entry in os.environ.pop(name, "").split(":") if entry != folder)
            if rest or name in before:
                os.environ[name] = rest
        watched = (
            [*ours, *table("cuda")["variables"], *TARGET_LISTS] if ours and self.settings.changes_builds else list(ours)
        )
        theirs = {}
        for name in dict.fromkeys(watched):
            value = os.environ.pop(name, None)
            if value is not None and value != ours.get(name, before.get(name)):
                theirs[name] = value
            if name in before:
                os.environ[name] = before[name]
        return theirs
