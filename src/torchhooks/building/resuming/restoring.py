"""Brings back an earlier attempt's objects, at the moment when a build tool starts.

The tool has unpacked, patched and configured a new tree as it always does. Only files that this tree's build would
make come back, and make or Ninja then decides by dates and command lines which of them are still valid.
"""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping

from ...findings.wording.phrases import count
from ...host.children import Child
from ...host.files import read_stream, read_text
from ..cmake.generated import HEADERS, SOURCES, Project
from ..cmake.graph import Graph, Step
from ..cmake.ninja import NinjaGraph
from ..compiling.includes import includes_in
from ..compiling.steps import declares_code, declares_other_files, is_external
from ..running_build import RunningBuild
from .conditions import Conditions, conditions_of, variables_of_a_plain_build
from .earlier_tree import EarlierTree, files_below, is_whole

_NINJAS_LOGS = (".ninja_log", ".ninja_deps")
_BESIDE_AN_OBJECT = (".o.d", ".d", ".dwo", ".gcno")
_NO_INPUTS = (".log", ".pyc", "/config.status", ".md", ".rst", "/PKG-INFO")


def _note(running: RunningBuild, number: int) -> None:
    if number:
        print(f"torchhooks: {count(number, 'object')} of the earlier attempt came back", flush=True)


def _conditions_of_cmake(running: RunningBuild, graph: Graph) -> Conditions:
    first_of_each = (graph.compile_of(line.objects[0]) for line in graph.lines if line.objects)
    flags = " ".join(word for command in first_of_each if command for word in command.words)
    commands = sorted(step.commands for steps in graph.steps.values() for step in steps)
    return conditions_of(running.environment, flags, "" if isinstance(graph, NinjaGraph) else commands)


def restore_for_cmake(running: RunningBuild, project: Project, graph: Graph) -> None:
    if running.kept is None:
        return
    is_ninja = "Ninja" in project.generator
    earlier = EarlierTree.claim(running.kept, project.build, _conditions_of_cmake(running, graph))
    if earlier is None:
        return
    earlier.give_back_dates()
    every = graph.objects_in(graph.nodes)
    ninja = project.make_program if is_ninja else None
    objects = _valid(earlier, every, project.build, ninja, running.environment)
    # make is not told of a changed rule, and cannot tell a half-written file from a whole one.
    if is_ninja or (earlier.before.rest == earlier.now.rest and not earlier.was_killed):
        earlier.move_back(
            [path for steps in graph.steps.values() for step in steps for path in _generated(earlier, step)]
        )
    beside = [] if is_ninja else [f"{path}.d" for path in objects]
    earlier.move_back([*beside, *(path.removesuffix(".o") + end for path in objects for end in (".dwo", ".gcno"))])
    _note(running, earlier.move_back(objects))
    if isinstance(graph, NinjaGraph):
        if earlier.before.linking == earlier.now.linking:
            links = graph.plain_links()
            earlier.move_back([path for path in links if os.path.islink(old := earlier.old(path)) or is_whole(old)])
        earlier.move_back([f"{project.build}/{name}" for name in _NINJAS_LOGS])


def _generated(earlier: EarlierTree, step: Step) -> Iterator[str]:
    """Yields the files of a step that only generates what it declares. Any other step runs again."""
    if step.always_runs or is_external(step) or not (declares_code(step) or declares_other_files(step)):
        return
    yield from (path for path in step.outputs if path.endswith(HEADERS + SOURCES) or not os.path.exists(path))
    first = earlier.old(step.outputs[0])
    began = os.path.getmtime(f"{earlier.attempt}/began")
    for folder in {os.path.dirname(earlier.old(path)) for path in step.outputs} if os.path.exists(first) else ():
        for name in os.listdir(folder) if os.path.isdir(folder) else ():  # generators often declare only some
            old = f"{folder}/{name}"
            is_generated = name.endswith(HEADERS) and os.path.isfile(old) and not os.path.lexists(earlier.new(old))
            if is_generated and os.path.getmtime(old) >= min(began, os.path.getmtime(first)):
                yield earlier.new(old)


def _valid(
    earlier: EarlierTree, objects: Iterable[str], folder: str, ninja: str | None, environment: Mapping[str, str]
) -> list[str]:
    """Returns the earlier objects that are whole, and that included no header which another may now hide."""
    whole = [path for path in objects if not os.path.exists(path) and is_whole(earlier.old(path))]
    if not ninja:  # without its list of headers, make would not notice that one has changed
        whole = [path for path in whole if os.path.exists(earlier.old(f"{path}.d"))]
    names = earlier.may_hide()
    if not (names and whole):
        return whole
    if ninja:
        with tempfile.TemporaryFile() as file:  # it may be hundreds of megabytes
            Child([ninja, "-C", earlier.old(folder), "-t", "deps"], environment, stdout=file).finish(600)
            file.seek(0)
            listed = os.fsdecode(file.read())
        headers = {
            os.path.join(folder, block.partition(": #deps")[0].rpartition("\n")[2]): block
            for block in listed.split("\n\n")
        }
    else:
        headers = {path: read_stream(earlier.old(f"{path}.d")) for path in whole}
    ends = {os.path.basename(name) for name in names}

    def is_hidden(header: str) -> bool:
        parts = header.split("/")
        return parts[-1] in ends and any("/".join(parts[start:]) in names for start in range(len(parts)))

    return [path for path in whole if path in headers and not any(map(is_hidden, headers[path].split()))]


def restore_for_setuptools(running: RunningBuild, build_temp: str, uses_ninja: bool) -> tuple[list[list[str]], str]:
    """Returns the commands whose objects have come back for distutils, and the file that lists this attempt's."""
    kept, environment = running.kept, running.environment
    if kept is None:
        return [], ""
    record = kept.note_path(kept.now, build_temp).replace(".json", ".commands")
    scripts = read_text(f"{os.getcwd()}/setup.py")
    earlier = EarlierTree.claim(kept, build_temp, conditions_of(environment, scripts))
    if earlier is None:
        return [], record
    earlier.give_back_dates()
    objects = [earlier.new(path) for path in files_below(earlier.old(build_temp)) if path.endswith(".o")]
    if uses_ninja:
        # Ninja is given one extension at a time, but its logs cover them all.
        valid = objects if not earlier.may_hide() else []
        _note(running, earlier.move_back([path for path in valid if is_whole(earlier.old(path))]))
        earlier.move_back([f"{build_temp}/{name}" for name in _NINJAS_LOGS])
        return [], record
    if earlier.may_hide() or _has_a_header_changed(earlier):
        return [], record
    lines = read_stream(record.replace(kept.now, earlier.attempt)).split("\n")[:-1]
    latest = {os.path.abspath(words[words.index("-o") + 1]): words for words in map(json.loads, lines)}
    changed = {*earlier.changed, *earlier.added}
    valid = [path for path in objects if path in latest and changed.isdisjoint(map(os.path.abspath, latest[path]))]
    valid = [path for path in valid if is_whole(earlier.old(path))]
    _note(running, earlier.move_back(valid))
    return [latest[path] for path in valid], record


def _has_a_header_changed(earlier: EarlierTree) -> bool:
    """Whether any file that is included has changed, in the tree or among the dependencies."""
    code = (path for path in files_below(earlier.kept.tree) if path.endswith(HEADERS + SOURCES))
    included = {os.path.basename(include.name) for path in code for include in includes_in(path)}
    if any(path.endswith(HEADERS) or os.path.basename(path) in included for path in earlier.changed):
        return True
    began = os.path.getmtime(f"{earlier.attempt}/began")
    return any(os.path.isdir(folder) and os.stat(folder).st_ctime > began for folder in earlier.now.include_folders)


def restore_for_a_plain_build(running: RunningBuild, commands: str) -> None:
    """Handles a Makefile of the project's own, which may track nothing but the dates of its sources.

    Objects come back only if the recipe's commands are the same, and nothing but sources has changed.
    """
    environment, source = running.environment, running.build.source
    conditions = conditions_of(environment, commands, (commands, variables_of_a_plain_build(environment)))
    earlier = EarlierTree.claim(running.kept, f"plain {source}", conditions) if source else None
    if earlier is None or earlier.before[2:] != earlier.now[2:]:
        return
    objects = [earlier.new(path) for path in _plain_objects(earlier.old(earlier.kept.tree))]
    if re.search(r"\bmkdir (?!-p)", commands):
        objects = [path for path in objects if os.path.isdir(os.path.dirname(path))]
    objects = [path for path in objects if not os.path.exists(path) and is_whole(earlier.old(path))]
    if not objects:
        return
    earlier.give_back_dates()
    has_other_changes = any(not path.endswith(SOURCES + _NO_INPUTS) for path in earlier.changed)
    if not (has_other_changes or earlier.may_hide() or _has_a_header_changed(earlier)):
        stems = _stems_with_a_source(objects, earlier.kept.tree)
        earlier.move_back([stem + end for stem in stems for end in _BESIDE_AN_OBJECT])
        _note(running, earlier.move_back([f"{stem}.o" for stem in stems]))


def _stems_with_a_source(objects: Iterable[str], top: str) -> list[str]:
    """Leaves out the objects whose source has gone. Automake puts a target's name and a dash before the source's."""
    sources = {os.path.splitext(os.path.basename(path))[0] for path in files_below(top)}
    stems = (path.removesuffix(".o") for path in objects)
    names = ((stem, os.path.basename(stem).split(".")[0]) for stem in stems)
    return [stem for stem, name in names if name in sources or name.partition("-")[2] in sources]


def _plain_objects(top: str) -> Iterator[str]:
    """Yields the objects that neither CMake, Ninja nor setuptools has made."""
    for folder, children, names in os.walk(top):
        children[:] = [child for child in children if child != "CMakeFiles" and not child.startswith(("temp.", "."))]
        if "build.ninja" in names:
            children.clear()
        else:
            yield from (f"{folder}/{name}" for name in names if name.endswith(".o"))
