"""Hands in_rounds.sh its next round."""

from __future__ import annotations

import os
import pickle
from collections.abc import Sequence

from ..cmake.generated import Project, project_around
from ..cmake.goals import Goals, of_cmake_build, of_ninja, of_running_build
from ..running_build import RunningBuild
from .rounds import AS_IT_IS, Rounds, State
from .with_make import MakeRounds
from .with_ninja import NinjaRounds

_FROM_THE_GATE = "true"  # the command, since make is running already


def plan_next_round(running: RunningBuild, plan: str, status: str, folder: str, *command: str) -> None:
    project = project_around(folder)
    is_at_the_gate = command[0] == _FROM_THE_GATE
    if project is None or (is_at_the_gate and "Makefiles" not in project.generator):
        return
    if status == "none":
        code = _start(running, project, plan, command)
    elif os.path.exists(f"{plan}.state"):
        with open(f"{plan}.state", "rb") as file:
            code = _rounds(running, project, plan, pickle.load(file), command).next(int(status))
    else:
        code = f"exit {status}"
    if code.startswith("exit") and code != "exit 0" and not is_at_the_gate:
        from .fixes import try_fixes  # a build that works starts faster without it

        try_fixes(running)  # pip may remove the directory before the build's end
    with open(f"{plan}.new", "wb") as new:
        new.write(os.fsencode(code))
    os.replace(new.name, plan)


def _rounds(running: RunningBuild, project: Project, plan: str, state: State, command: Sequence[str]) -> Rounds:
    if "Ninja" in project.generator:
        return NinjaRounds(running, project, plan, state, command)
    return MakeRounds(running, project, plan, state)


def _goals(project: Project, command: Sequence[str]) -> Goals:
    if command[0] == _FROM_THE_GATE:
        return of_running_build()
    if "Ninja" not in project.generator or "--clean-first" in command:
        return Goals()
    return of_cmake_build(command[3:], project.build) if "--build" in command else of_ninja(command[1:])


def _start(running: RunningBuild, project: Project, plan: str, command: Sequence[str]) -> str:
    nothing = "" if command[0] == _FROM_THE_GATE else AS_IT_IS
    if os.path.exists(f"{plan}.state"):  # of an earlier process that had the same number
        os.remove(f"{plan}.state")
    goals = _goals(project, command)
    if not goals.names or not running.settings.changes_builds:
        return nothing
    return _rounds(running, project, plan, State(goals), command).next(0)
