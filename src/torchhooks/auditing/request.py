"""What to audit, and for which system."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING

from ..binary.loader.files import Files
from ..gpu.interface import Gpu
from ..settings.layers import Settings

if TYPE_CHECKING:
    from .trial.outcome import Outcome


class Provenance(Enum):
    """Where the audited files come from, which decides what a failure may stop."""

    INSTALLED = "an audit outside any build"
    COMPILED = "a build, which compiled all that is not from a prebuilt wheel"
    UNPACKED = "a build that compiles nothing"
    DEPENDENCY = "what a build is about to use"


@dataclass(frozen=True, eq=False, repr=False)
class Request:
    paths: Sequence[str]
    environment: Mapping[str, str]
    settings: Settings
    python: str | None = None
    search: Sequence[str] = ()
    gpus: Sequence[Gpu] = ()
    build_folders: Sequence[str] = ()
    device_sources: Sequence[str] = ()  # given for a GPU build, to catch one that skipped them
    may_skip_kernels: bool = False  # the device sources may be an option that is off
    source: str | None = None  # the unpacked source of the audited files, if there is only one
    left_out: Callable[[str], Sequence[str]] | None = None  # gives the GPUs that a file lacks on purpose
    root: str | None = None
    files: Files | None = None  # replaces `root` where several audits share what they have read
    asks_python: bool = True  # if False, `python` is not run and its sys.path is inferred from the directory layout
    only_torch: bool = False  # check only what `import torch` loads
    failed_import: Outcome | None = None  # a failure that was seen; only its cause is wanted
    confirm: bool = False  # run the trial, unless the settings switch it off
    may_fork: bool = False  # a plain audit may use several processes
    provenance: Provenance = Provenance.INSTALLED
    never_import: Sequence[str] = ()  # distributions that the recipe says cannot be imported here; "*" for all
    must_import: Sequence[str] = ()  # packages whose import the trial judges even if they are pure Python
    is_interim: bool = False  # more will be installed, and a later audit will judge the whole
    package: str = ""  # the name for files that belong to no Python package
    python_is_optional: bool = False  # go on without `python` if it cannot be run
    may_be_absent: Sequence[str] = ()  # globs for libraries that the recipe expects the system to bring
    any_gpus: Sequence[str] = ()  # files whose device code the recipe vouches for
    sysroot: str | None = None  # a prefix with the loader that the software is built for
    postponed: Sequence[str] = ()  # codes that a later audit will judge
    only: Callable[[str], bool] | None = None  # selects the files to check; the others may still supply libraries
    progress: Callable[[str, int, int], None] | None = None
    process: int = field(default_factory=os.getpid)

    @property
    def is_in_a_build(self) -> bool:
        return self.provenance is not Provenance.INSTALLED

    def selects(self, path: str) -> bool:
        return self.only is None or self.only(path)

    def tell_progress(self, stage: str, done: int, total: int) -> None:
        if self.progress and os.getpid() == self.process:  # forks stay silent
            self.progress(stage, done, total)
