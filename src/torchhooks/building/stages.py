"""The stages of a build, and the time that torchhooks takes in each."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from time import monotonic


class Stage(str, Enum):
    """The points of a build at which torchhooks works, in their order.

    The names in brackets are the arguments of the stage's early checks; `running` is a RunningBuild.
    """

    START = "start"  # a run or one of its builds is about to begin (jobs, histories)
    DEPENDENCIES = "dependencies"  # they are loaded, and nothing is built yet (request, uses_torch)
    PLAN = "plan"  # a source is unpacked and patched (build)
    NODE = "node"  # the GPUs for which it builds are known (build, gpu_plan)
    CONFIGURE = "configure"  # CMake has configured a project (running, project)
    SETUP_PY = "setup-py"  # a setup.py is about to compile GPU kernels (running, the path of its recorded commands)
    EXTENSIONS = "extensions"  # setuptools is about to build its extensions
    LINK_LINES = "link-lines"  # make or Ninja is about to compile its first object (running, project, goals)
    COMPILE_FIRST = "compile-first"  # the risky sources are chosen
    FIRST_OBJECTS = "first-objects"  # they have been compiled (running, *goals)
    GPU_COMPILER = "gpu-compiler"  # a script is about to start nvcc or hipcc (running, the path of that command)
    AFTER_LINK = "after-link"  # a shared library has been linked (running, output, *command)
    BEFORE_TESTS = "before-tests"  # it is built, and its tests are about to run
    SUITES = "suites"  # PyTorch's run_test.py has selected its suites
    AFTER_BUILD = "after-build"  # one source's commands have ended (running)
    INSTALL = "install"  # one extension has been installed
    AUDIT = "audit"  # everything has been installed
    FAILURE = "failure"  # the build has failed, at any of the stages above (running)


class Stopwatch:
    """Adds up wall seconds by stage. Where one stage runs inside another, only the inner one gets the time."""

    def __init__(self) -> None:
        self._seconds: dict[Stage, float] = {}
        self._running: list[Stage] = []
        self._since = monotonic()

    @property
    def seconds(self) -> dict[str, float]:
        self._lap()
        return {stage.value: round(self._seconds[stage], 2) for stage in Stage if stage in self._seconds}

    def add(self, stage: Stage, seconds: float) -> None:
        self._seconds[stage] = self._seconds.get(stage, 0) + seconds

    @contextmanager
    def timing(self, stage: Stage) -> Iterator[None]:
        self._lap()
        self._running.append(stage)
        try:
            yield
        finally:
            self._lap()
            self._running.pop()

    def _lap(self) -> None:
        start, self._since = self._since, monotonic()
        if self._running:
            self.add(self._running[-1], self._since - start)
