"""Wraps the steps that compile one source: the package itself, a component or an extension."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ..building.compilation import Compilation
from ..building.cuda.plan import ARCH_LIST
from ..building.description import Build
from ..building.plan import TARGET_LISTS
from ..building.supervisor import Supervisor
from ..knowledge import table
from .gpus import package_gpus
from .layers import Layers, layered
from .recipe import copied_list, stated_build, with_source
from .wrapping import wrap

_STEPS = ("configure_step", "build_step", "test_step", "install_step")
_SEARCH_PATHS = ("PATH", "PYTHONPATH")  # we put one directory in front of each


class SourceSteps:
    """Sets our variables only while one of the steps runs, so that none leaks to the next source."""

    def __init__(self, block: Any, layers: Layers, supervisor: Supervisor) -> None:
        self.block, self.layers, self.supervisor = block, layers, supervisor
        self.settings = layered(layers)
        self.compilation: Compilation | None = None
        self._running = self._in_step = False
        for step in _STEPS:
            wrap(block, step, partial(self._step, step))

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
        build = replace(build, build_folders=[source] if source and is_extension else [block.builddir])
        wheel = block.src if isinstance(block.src, str) and block.src.endswith(".whl") else None
        return with_source(build, source or wheel, getattr(block, "python_cmd", None))

    @contextmanager
    def _step(self, step: str) -> Iterator[None]:
        if self._in_step:  # one step calls another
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
            with self._variables():
                yield
        except BaseException:
            self.supervisor.sources_built(succeeded=False, only=self.compilation)
            raise
        if step == _STEPS[-1]:
            self._running = False  # an iterative build starts again
            self.supervisor.sources_built(succeeded=True, only=self.compilation)

    @contextmanager
    def _variables(self) -> Iterator[None]:
        ours = dict(self.compilation.variables) if self.compilation else {}
        prepended = {name: ours.pop(name).partition(":")[0] for name in _SEARCH_PATHS if name in ours}
        before = dict(os.environ)
        os.environ.update(ours)
        for name, folder in prepended.items():
            os.environ[name] = f"{folder}:{before[name]}" if before.get(name) else folder
        self._in_step = True
        try:
            yield
        finally:
            self._in_step = False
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
