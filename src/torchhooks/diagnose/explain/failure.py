"""Turns the one failure that a log is about into faults."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

from ...auditing.installation.families import Families
from ...errors import UsageError
from ...findings.fault import Fault, not_checked
from ...findings.remedy import Advice, Remedy
from ...findings.severity import Grade
from ...findings.torch_parts import part_left_out
from ...findings.wording.templates import fill
from ...knowledge import table
from ...settings.layers import Settings
from .attempts import Attempt, Reading
from .best_reading import best_reading
from .confirm_on_disk import audited_faults
from .excerpt import excerpt, other_logs, step_and_command
from .generated_header import sign_of_generation
from .machine import Machine, machine_of
from .missing_dependency import words_for_lack
from .patterns import LIKELY, MACHINE, Hit, context_of
from .processors import foreign_processor
from .scan import Line
from .symbols import SymbolJudge
from .triage.results import Results
from .triage.sorting import Triage

_LONGEST_QUOTE = 400
_JUST_BEFORE = 10  # lines
_WORDS = ("summary", "fix", "unsure", "check", "ask")
_OF_ABSENCE = ("missing-dependency", "missing-library", "library-too-old", "run-time-compiler", "toolchain-too-old")
_DETAILS = {"here": "here", "also": "also", "or": "unsure", "check": "check", "ask": "ask"}  # label -> key of the words


class LoggedFailure(NamedTuple):
    summary: str


class Scene(NamedTuple):
    """What is known apart from the log."""

    settings: Settings
    environment: Mapping[str, str]
    is_here: bool  # the log is certain to be of this machine and environment
    baseline: Results | None = None


class Causes(NamedTuple):
    faults: list[Fault]
    notes: list[str]  # about the log itself
    reading: Reading


def causes_in(log: BinaryIO, scene: Scene) -> Causes:
    """Finds the cause of the failure that a log shows, for every command and adapter.

    Raises UsageError if the log is not text.
    """
    reading = best_reading(log)
    faults, notes = _of_reading(reading, scene)
    if reading.failed_load and faults and faults[0].code in _OF_ABSENCE and faults[0].is_failure:
        load = Attempt()
        load.add(reading.failed_load)
        if reading.failure and reading.failure.hit is not reading.failed_load:
            notes = [*notes, f"what fails afterwards: {faults[0].facts['quote']}"]
            faults = _faults(load, reading, scene)
    if reading.damage:
        faults.append(not_checked("damaged_log", reading.damage))
    return Causes(faults, notes, reading)


def _of_reading(reading: Reading, scene: Scene) -> tuple[list[Fault], list[str]]:
    if reading.failure and reading.survived and _crashed_after(reading.failure, reading.survived):
        note = "Python only warned of this, and the process then crashed"
        return _faults(reading.survived, reading, scene), [*reading.notes, note]
    if reading.failure:
        fuller = _from_a_fuller_log(reading.failure, reading, scene) if reading.failure.rank > LIKELY else None
        return fuller or (_faults(reading.failure, reading, scene), reading.notes)
    if reading.survived:
        harmless = [fault.as_a_risk() for fault in _faults(reading.survived, reading, scene)]
        return harmless, [*reading.notes, "the work went on after that line, so it may be harmless"]
    return [], list(reading.notes)


def _crashed_after(failure: Attempt, earlier: Attempt) -> bool:
    """Whether the failure is a crash, which names no cause, just after a warning that does name one."""
    crash, warning = failure.hit, earlier.hit
    if not (crash and warning and warning.is_warning and failure.rank > LIKELY):
        return False
    return crash.row.keys.get("code") == "crash" and 0 < crash.line.number - warning.line.number < _JUST_BEFORE


def _from_a_fuller_log(shown: Attempt, reading: Reading, scene: Scene) -> tuple[list[Fault], list[str]] | None:
    """Reads the log file that the console output names, since the console shows little of the failed command."""
    for path in other_logs(reading.final_markers):
        try:
            with open(path if os.path.isfile(path) else "", "rb") as stream:  # a FIFO would never end
                fuller = Reading(stream)
        except (OSError, UsageError):
            reading.notes.append(f"the log names {path}, which may say more, and cannot be read here")
            continue
        if (failure := fuller.failure) and (failure.rank < shown.rank or not shown.hit):
            step, command = step_and_command(shown)
            failure = replace(failure, step=failure.step or step, command=failure.command or command)
            note = f"the line is in {path}, which the log names"
            return _faults(failure, fuller, scene._replace(is_here=True)), [note]
    return None


def _faults(attempt: Attempt, reading: Reading, scene: Scene) -> list[Fault]:
    hit, (step, command), general = attempt.hit, step_and_command(attempt), table("logs/unknown")
    row, fields, remedy = _verdict(attempt, hit, reading, scene.settings) if hit else (general["build"], {}, Advice())
    line, last_suite = (hit or attempt.markers[0]).line, reading.tests.last_line
    is_unknown = attempt.rank > LIKELY and row["code"] in ("build-failure", "crash")
    if attempt.rank != MACHINE and last_suite and line.number <= last_suite.number:  # it is only one test's failure
        line, row, hit, remedy = last_suite, {**general["tests"], "summary": "PyTorch's tests failed"}, None, Advice()
    elif is_unknown and step.partition(",")[0] in ("test", "testing"):
        row = general["tests"]
    words = _words(row, fields, line, scene)
    triage = Triage(reading.tests.results(), scene.baseline) if words["code"] == "test-failure" else None
    rows = [("step", step), ("command", command[:_LONGEST_QUOTE] if is_unknown else "")]
    facts = _facts(attempt, line, _around(line.text, fields), words, triage)
    facts["rows"], facts["keys"]["certain"] = rows + facts["rows"], bool(hit) and not words["unsure"]
    if not row["summary"] and (part := part_left_out(line.bare, None, line.bare_before)):
        facts["keys"]["certain"] = not part.facts["older_than"]
        return [replace(part, facts={**facts, **part.facts})]
    cause = LoggedFailure(words["summary"][:_LONGEST_QUOTE])
    faults = [
        Fault(words["code"], cause, (remedy,), file, (symbol,) if symbol else (), facts=facts, grade=Grade.SEEN)
        for file, symbol in (not triage and attempt.places) or [("", "")]
    ]
    return (hit and audited_faults(faults, hit, scene.settings, scene.environment)) or faults


def _facts(attempt: Attempt, line: Line, quote: str, words: Mapping[str, str], triage: Triage | None) -> dict[str, Any]:
    rows, advice = [("line", f"{line.number}: {quote}")], words["fix"]
    keys: dict[str, Any] = {"line": line.number}
    if attempt.rank > LIKELY + 1:
        rows += [("shows", text) for text in excerpt(attempt) if text != line.text]
    if triage:
        rows, advice = rows + triage.rows(), triage.fix() or advice
        if triage.results.failures:
            keys["tests"] = triage.as_data()
    rows += [(label, words.get(key, "")) for label, key in _DETAILS.items()]
    return {"rows": rows, "quote": quote, "advice": advice, "keys": keys}


def _words(row: Mapping[str, Any], fields: Mapping[str, str], line: Line, scene: Scene) -> dict[str, str]:
    """Fills in the row's words, and adapts them to the tool that was running and to what this machine shows."""
    values = {**table("contexts").get(context_of(line), {}), **fields}
    words = {"code": row["code"], **{key: fill(row.get(key, ""), values, "shell") for key in _WORDS}}
    machine = machine_of(f"{line.bare_before}\n{line.onward}", scene.environment, scene.is_here)
    if closer := _closer_row(row, fields, line, machine):
        return _words(*closer, line, scene)
    if "lacks" in row:
        words.update(words_for_lack(row["lacks"], values, machine))
    elif machine and "look" in row:
        words["here"] = machine.observation(row["look"])
    return words


def _closer_row(
    row: Mapping[str, Any], fields: Mapping[str, str], line: Line, machine: Machine | None
) -> tuple[Mapping[str, Any], Mapping[str, str]] | None:
    """Returns another row and its fields, where the lines around or the machine show another cause than the row's."""
    if machine and row.get("look") == "noexec" and machine.is_noexec(fields["file"]):
        return table("logs/machine")["noexec"], fields
    if row.get("by_processor") and (processor := foreign_processor(fields["what"], line, bool(machine))):
        return table("logs/toolchain")["other_processor"], {**fields, "processor": processor}
    if row.get("may_be_generated") and (sign := sign_of_generation(fields["what"], line, machine)):
        return table("logs/dependencies")["generated_header"], {**fields, "sign": sign}
    return None


def _verdict(
    attempt: Attempt, hit: Hit, reading: Reading, settings: Settings
) -> tuple[Mapping[str, Any], dict[str, str], Remedy]:
    fields = {**hit.row.keys.get("defaults", {}), **hit.row.more_fields(hit.line, also_before=True), **hit.fields}
    if "summary" in hit.row.keys:
        return {"code": fields.get("code"), **hit.row.keys}, fields, Advice()
    symbols: Sequence[str] = [symbol for _, symbol in attempt.places]
    symbol_judge = SymbolJudge(hit, symbols, Families(settings.families), reading.clues)
    words, family = table("logs/symbols")[symbol_judge.verdict()], symbol_judge.family
    return words, symbol_judge.fields, family.link() if family and "fix" not in words else Advice()


def _around(text: str, fields: Mapping[str, str]) -> str:
    """Shortens a long line to the part around the match."""
    position = max(text.find(next(iter(fields.values()), "")), 0) if len(text) > _LONGEST_QUOTE else 0
    return text[max(position - _LONGEST_QUOTE // 4, 0) :][:_LONGEST_QUOTE]
