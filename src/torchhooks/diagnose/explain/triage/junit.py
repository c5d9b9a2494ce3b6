"""Reads the JUnit files that PyTorch's tests leave in test/test-reports/VARIANT/SUITE/."""

import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, iterparse

from ....host.redaction import redacted
from .results import Results, TestName

_LONGEST_MESSAGE = 400


def read_reports(folder: str) -> Results:
    above, found, _ = f"{os.path.abspath(folder)}/".partition("/test-reports/")
    results = Results(reports=folder, folder=above if found else "", is_pytorchs=True)
    passed, failed = set[int](), dict[tuple[str, TestName], str]()  # hashes, as there are a quarter of a million tests
    seen = set[int]()
    # A copy under another name is searched only as deep as PyTorch's layout, as it may be a whole file system.
    globs = ["**/*.xml"] if found else ["*.xml", "*/*.xml", "*/*/*.xml"]
    paths = [path for glob in globs for path in Path(folder).glob(glob)] if os.path.isdir(folder) else [Path(folder)]
    for path in sorted(paths):
        # A variant, such as dist-nccl, may fail a test that another passes.
        variant, suite = path.absolute().parent.parent.name, path.absolute().parent.name.replace(".", "/")
        try:
            for case in _cases(path):
                own = suite if "test" in suite and suite != "run_test" else case.get("file", suite).removesuffix(".py")
                owner = case.get("classname", "").rpartition(".")[2]
                is_a_class = owner != os.path.basename(own)  # pytest names the file, for a test outside any class
                name = TestName(own, "::".join(filter(None, [owner if is_a_class else "", case.get("name")])))
                seen.add(hash((variant, name)))
                if (trouble := next((child for child in case if child.tag in ("failure", "error")), None)) is not None:
                    failed[variant, name] = _message(trouble)
                elif case.find("skipped") is None:
                    passed.add(hash((variant, name)))
                    if case.find("rerun") is not None:
                        results.flaky.add(name)
        except (OSError, ParseError, LookupError, ValueError):
            results.crashed[TestName(suite)] = f"not counted: {path.name} is cut short or cannot be read"
    for key, why in failed.items():
        if hash(key) in passed:
            results.flaky.add(key[1])
        else:
            results.failed[key[1]] = why
    results.flaky -= set(results.failed)
    results.total = len(seen)
    return results


def _cases(path: Path) -> Iterator[Element]:
    if path.is_file() and path.stat().st_size:
        for _, element in iterparse(path):
            if element.tag == "testcase":
                yield element
                element.clear()


def _message(trouble: Element) -> str:
    message, kind = (trouble.get("message") or "").strip().partition("\n")[0], trouble.get("type")
    return redacted(f"{kind}: {message}" if kind and not message.startswith(kind) else message)[:_LONGEST_MESSAGE]
