"""Tells which of PyTorch's test suites have passed in an earlier attempt, on the very same files."""

from __future__ import annotations

import glob
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence

from ...findings.wording.phrases import abridged, count
from ...host.files import read_bytes, read_stream
from ..cmake.generated import LARGEST
from ..running_build import RunningBuild
from .conditions import digest
from .earlier_tree import files_below
from .kept import Kept

_SUBJECT = "suites"
_OF_THE_DEPENDENCIES = re.compile(r"EBROOT\w+|PYTORCH_TEST\w+")
_SUITE = r"(?P<suite>[\w/.-]+)(?: (?P<shard>\d+)/(?P<shards>\d+))?"
_EVENT = re.compile(
    rf"Running {_SUITE} \.\.\.|Executing \[.*?'(?P<file>[\w/.-]+)\.py'(?P<options>.*)"
    r"|(?P<list>Serial|Parallel) tests \("
)
_RESULT = re.compile(rf"{_SUITE} (?:(?P<failed>failed!)|was successful)")
_FOR_ALL_SUITES = ("run_test.py", "conftest.py", "pytest_shard_custom.py")


def log_of(attempt: str) -> str:
    return f"{attempt}/suites.log"


def passed_in(lines: Iterable[str], has_run_all: bool) -> set[str]:
    """Reads run_test.py's output. Where that was cut off, a suite needs evidence that all of it has ended well.

    A suite of the parallel kind runs twice: first its tests that are marked as serial, and later the rest in a pool.
    """
    started, failed, parallel, half_run = list[str](), set[str](), set[str](), set[str]()
    shards, ended = dict[str, int](), dict[str, set[str]]()
    listing, is_in_a_pool = "", False
    for line in lines:
        if event := _EVENT.match(line.strip()):
            listing = event["list"] or ""
            if event["suite"]:
                started.append(event["suite"])
                shards[event["suite"]] = int(event["shards"] or 1)
            elif event["file"]:
                (half_run.add if "'-m', 'serial'" in event["options"] else half_run.discard)(event["file"])
        elif result := _RESULT.match(line):
            if result["failed"]:
                failed.add(result["suite"])
            elif result["suite"] not in half_run:
                ended.setdefault(result["suite"], set()).add(result["shard"] or "1")
        elif listing == "Parallel" and line.startswith(" "):
            parallel.update(line.split()[:1])
        is_in_a_pool |= line.startswith("parallel (file granularity) tests")
    if has_run_all:
        return set(started) - failed
    one_by_one = set() if is_in_a_pool else set(started) - parallel - half_run - set(started[-1:])
    one_by_one = {suite for suite in one_by_one if started.count(suite) >= shards[suite]}
    return (one_by_one | {suite for suite, done in ended.items() if len(done) == shards.get(suite)}) - failed


def _file_digest(path: str) -> str:
    total = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            total.update(block)
    return total.hexdigest()


def _software(torch: str, environment: Mapping[str, str]) -> str:
    """Returns a digest of the code under test: torch, the packages that come with it, and its dependencies' names."""
    top = os.path.dirname(torch)
    files = (path for name in ("torch", "functorch", "torchgen") for path in files_below(f"{top}/{name}"))
    code = sorted(path for path in files if path.endswith(".py") or read_bytes(path, 4) == b"\x7fELF")
    variables = sorted(item for item in environment.items() if _OF_THE_DEPENDENCIES.fullmatch(item[0]))
    return digest([(path.removeprefix(top), _file_digest(path)) for path in code], variables)


def _tests(folder: str) -> dict[str, str]:
    files = (path for path in files_below(folder) if os.path.isfile(path) and "/test-reports/" not in path)
    return {os.path.relpath(path, folder): _file_digest(path) for path in files if "/." not in path[len(folder) :]}


def _affected(changed: set[str], tests: Iterable[str], folder: str) -> set[str]:
    """Returns the changed files, and the Python files that name one of those, directly or not."""
    texts = {path: read_bytes(f"{folder}/{path}", LARGEST) for path in tests if path.endswith(".py")} if changed else {}
    queue = sorted(changed)
    for path in queue:
        stem = os.path.basename(os.path.splitext(path.removesuffix("/__init__.py"))[0])
        use = (
            rf"\b(import|from) [\w., ]*\b{re.escape(stem)}\b"
            if path.endswith(".py")
            else re.escape(stem.partition(".")[0])
        )
        pattern = re.compile(os.fsencode(use))
        queue += [other for other, text in texts.items() if other not in queue and pattern.search(text)]
    return set(queue)


def _passed_earlier(kept: Kept, attempt: str, software: str, tests: Mapping[str, str], folder: str) -> set[str]:
    noted = kept.read_note(attempt, _SUBJECT)
    if not noted or noted["software"] != software:
        print("torchhooks: torch or a dependency differs from the earlier attempt's, so all suites run", flush=True)
        return set()
    changed = {path for path in {*tests, *noted["tests"]} if tests.get(path) != noted["tests"].get(path)}
    if any(os.path.basename(path) in _FOR_ALL_SUITES for path in changed):
        return set()
    lines = read_stream(log_of(attempt)).splitlines()
    passed = {*noted["passed"], *passed_in(lines, has_run_all=os.path.exists(f"{attempt}/suites.whole"))}
    affected = _affected(changed, tests, folder)
    return {suite for suite in passed if f"{suite}.py" in tests and f"{suite}.py" not in affected}


def _copy_reports(old: str, new: str, suites: Sequence[str]) -> None:
    """The easyblock counts the tests in these files, so that its count covers both runs."""
    for suite in suites:
        name = glob.escape(suite.replace("/", "."))
        for folder in glob.glob(f"{glob.escape(old)}/test-reports*/*/{name}"):
            shutil.copytree(folder, new + folder.removeprefix(old), dirs_exist_ok=True)


def answer(running: RunningBuild, exchange: str, torch: str, folder: str, options: str, *selected: str) -> None:
    """Answers python/suites.py with the suites that need not run, and with the file that marks a whole run."""
    kept = running.kept
    if kept is None or kept.read_note(kept.now, _SUBJECT):  # a recipe may call run_test.py more than once
        if kept:
            kept.write_note(_SUBJECT, {"software": ""})
        return
    software, tests = digest(_software(torch, running.environment), options), _tests(folder)
    attempt = kept.latest_with(_SUBJECT)
    passed = sorted(_passed_earlier(kept, attempt, software, tests, folder) & set(selected)) if attempt else []
    if attempt and passed:
        _copy_reports(f"{attempt}/tree{folder.removeprefix(kept.tree)}", folder, passed)
        print(
            f"torchhooks: not running {count(len(passed), 'suite')} that passed before: {abridged(passed)}", flush=True
        )
    kept.write_note(_SUBJECT, {"software": software, "tests": tests, "passed": passed})
    with open(exchange, "w") as file:
        json.dump({"passed": passed, "whole": f"{kept.now}/suites.whole"}, file)
