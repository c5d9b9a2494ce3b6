"""Tells what a project's custom commands may do to the files that a compiler reads."""

import re
from collections.abc import Collection

from ..cmake.generated import HEADERS, SOURCES
from ..cmake.graph import Graph, Step

_NOT_FOR_A_COMPILER = (".py", ".pyi", ".yaml", ".json", ".html", ".md", ".pdf", ".so", ".a")
_LEAVES_CODE_ALONE = re.compile(
    r"cd [^;|&]*|\S*(strip|objcopy|patchelf|ranlib) [^;|&>]*"
    r"|\S+ -E (echo [^;|&>]*|(copy\w*|create_symlink|cmake_symlink_\w+) .*\.(so[.\d]*|a)\"? [^;|&>]*)"
)
_NAMES_A_HEADER = re.compile(rf"\w({'|'.join(map(re.escape, HEADERS))})\b(?![./])")


def is_external(step: Step) -> bool:
    """Whether it is a step of an ExternalProject, which may take as long as any build."""
    return any("-stamp/" in word or "-complete" in word for word in (*step.outputs, *step.commands))


def is_a_download(step: Step) -> bool:
    return is_external(step) and any(path.endswith("-download") for path in step.outputs)


def declares_code(step: Step) -> bool:
    return any(path.endswith(HEADERS + SOURCES) for path in step.outputs)


def makes_code(step: Step) -> bool:
    """Whether it most likely writes a header or a source."""
    names_one = any(map(_NAMES_A_HEADER.search, step.commands))
    return not is_external(step) and (declares_code(step) or names_one)


def declares_other_files(step: Step) -> bool:
    return any(path.endswith(_NOT_FOR_A_COMPILER) for path in step.outputs)


def may_make_code(step: Step) -> bool:
    if makes_code(step) or is_external(step):
        return True
    return not (declares_other_files(step) or all(map(_LEAVES_CODE_ALONE.fullmatch, step.commands)))


def generated_files(graph: Graph) -> set[str]:
    return {path for steps in graph.steps.values() for step in steps for path in step.outputs}


def unordered_steps(graph: Graph, among: Collection[str], node: str, done: Collection[str]) -> list[str]:
    """Returns the steps that may write code before `node` is built, though the project does not say that they do."""
    steps = (other for other in graph.steps if other in among and other not in done)
    unordered = [
        other for other in steps if any(map(may_make_code, graph.steps[other])) and node not in graph.before_step(other)
    ]
    before = graph.reached(done) if unordered else set()
    return [other for other in unordered if other not in before]
