"""Verifies on several ranks: each on its own, then a collective across all, and one report from rank 0."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from ...errors import UsageError
from ...findings.fault import Fault, not_checked
from ...findings.judging import judge
from ...findings.report import Finding, Report
from ...findings.severity import Occasion
from ...findings.waivers import Policy
from ...findings.wording.phrases import abridged
from ...host.redaction import redacted
from ...settings.layers import Settings
from .exercises import ACROSS_RANKS, known_exercises
from .multi_rank import Launch, Meeting
from .shell import Choice, Verified, verify
from .verification import verify_stack

_WORST_FIRST = ("failed", "unchecked", "ok", "skipped")
_LIMITS_TO_WAIT = 30  # times trial_seconds, which is longer than a rank's own exercises can take


def verify_on_ranks(
    launch: Launch, choice: Choice, environment: Mapping[str, str], settings: Settings
) -> Report | None:
    """Returns the report on rank 0, and on a rank that cannot reach rank 0. The others return None."""
    patience = settings.trial_seconds * _LIMITS_TO_WAIT
    with Meeting(launch, settings.trial_seconds) as meeting:
        try:
            own = verify(choice, environment, settings)
        except UsageError as error:
            own = Verified(_judged([not_checked("stage", "this rank", said=str(error))]))
        has_gpu = bool(own.report.extra.get("stack", {}).get("gpus")) and "gpu" not in choice.skip
        is_ready = bool(own.stack and own.stack.places.get("torch")) and not _collective_failed(own.report)
        states = meeting.gather([is_ready, has_gpu], patience)
        can_join = len(states) == launch.ranks and all(ready for ready, _ in states.values())
        devices = ["cpu", "gpu"] if all(gpu for _, gpu in states.values()) else ["cpu"]
        plan = meeting.announce({"devices": devices if can_join else [], "port": _free_port()}, patience)
        report = _with_the_collective(own, launch, plan, choice) if plan else own.report
        reports = meeting.gather({**asdict(report), "circumstances": _circumstances(report, environment)}, patience)
        if meeting.announce("done", patience) and launch.rank:  # the launcher ends all ranks when one fails
            return None
    return _merged(reports, launch)


def _judged(faults: Iterable[Fault]) -> Report:
    return judge(faults, Policy(occasion=Occasion.COMMAND, can_waive=False), "shell")


def _collective_failed(report: Report) -> bool:
    return any(row["name"] == "collective" and row["status"] == "failed" for row in report.extra.get("exercises", ()))


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))  # torch's store will want the port on every interface
        return int(probe.getsockname()[1])


def _with_the_collective(own: Verified, launch: Launch, plan: Mapping[str, Any], choice: Choice) -> Report:
    report, stack = own
    shipped = next(known for known in known_exercises(Settings()) if str(known) == "torch:collective")
    exercise = shipped._replace(name=ACROSS_RANKS, ranks=1)
    if exercise.matches(choice.skip):
        return report
    if not (stack and plan["devices"]):
        reason = "a rank is absent, or its torch cannot take part"
        return replace(
            report, skipped=report.skipped + _judged([not_checked("exercise", reason, exercise=str(exercise))]).skipped
        )
    # torchrun's agent would otherwise be taken to run the store.
    stack = replace(stack, environment={**stack.environment, "TORCHELASTIC_USE_AGENT_STORE": "False"})
    names = {"rank": launch.rank, "ranks": launch.ranks, "rendezvous": f"tcp://{launch.leader}:{plan['port']}"}
    for device in plan["devices"]:
        on_device = exercise._replace(devices=[device], names={**names, "local_rank": launch.local_rank})
        done = verify_stack(stack, [on_device], on_loopback=launch.leader == "127.0.0.1")
        more = _judged(done.faults)
        report = replace(
            report,
            findings=report.findings + more.findings,
            skipped=report.skipped + more.skipped,
            extra={**report.extra, "exercises": report.extra["exercises"] + done.rows},
        )
    return report


def _circumstances(report: Report, environment: Mapping[str, str]) -> dict[str, str]:
    names = [name for name in environment if name.startswith(("NCCL_", "GLOO_", "FI_", "UCX_"))]
    variables = {name: redacted(environment[name], environment) for name in names}
    return {**report.extra.get("stack", {}), "host": os.uname().nodename, **variables}


def _merged(reports: Mapping[int, Any], launch: Launch) -> Report:
    hosts = {rank: report["circumstances"]["host"] for rank, report in reports.items()}

    def named(ranks: Iterable[int]) -> str:
        ranks = list(ranks)
        return "all" if len(ranks) == launch.ranks else abridged([f"{rank} on {hosts[rank]}" for rank in ranks], 8)

    alike: dict[tuple[str, str], tuple[Finding, list[int]]] = {}
    for rank, report in reports.items():
        for finding in (Finding(**fields) for fields in report["findings"]):
            alike.setdefault((finding.code, finding.summary), (finding, []))[1].append(rank)
    findings = [
        replace(
            finding, details=(("ranks", named(ranks)), *((label, text) for label, text in finding.details))
        ).with_keys(ranks=ranks)
        for finding, ranks in alike.values()
    ]
    if absent := [str(rank) for rank in range(launch.ranks) if rank not in reports]:
        findings += _judged([not_checked("ranks", abridged(absent, 8), leader=launch.leader)]).findings
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for row in (row for report in reports.values() for row in report["extra"].get("exercises", ())):
        key = row["package"], row["name"], row["device"]
        rows[key] = min(rows.get(key, row), row, key=lambda rival: _WORST_FIRST.index(rival["status"]))
    return Report(
        findings,
        notes=[f"ranks {named(ranks)} differ: {text}" for text, ranks in _differences(reports)],
        skipped=list(dict.fromkeys(text for report in reports.values() for text in report["skipped"])),
        extra={
            "exercises": list(rows.values()),
            "ranks": [{"rank": rank, **report["circumstances"]} for rank, report in reports.items()],
        },
    )


def _differences(reports: Mapping[int, Any]) -> Iterator[tuple[str, list[int]]]:
    """Yields each value that is not the commonest, with the ranks that have it."""
    for name in sorted({name for report in reports.values() for name in report["circumstances"]} - {"host"}):
        by_value: dict[str, list[int]] = {}
        for rank, report in reports.items():
            by_value.setdefault(report["circumstances"].get(name) or "absent", []).append(rank)
        usual = max(by_value, key=lambda value: len(by_value[value]))
        yield from (
            (f"{name} is {value}, and elsewhere {usual}", ranks) for value, ranks in by_value.items() if value != usual
        )
