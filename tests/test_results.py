"""Waiving and grouping lose no evidence, and the waiver that is offered covers its finding alone."""

import ast
import json
import pkgutil
import random
import sys

import pytest

import torchhooks
from lab import audit, defines, errors, only_error, runpath, uses, verdicts, write
from torchhooks.auditing.checks.missing_library import NotFound
from torchhooks.findings.fault import Fault
from torchhooks.findings.judging import judge
from torchhooks.findings.remedy import AddDependency
from torchhooks.findings.severity import Grade
from torchhooks.findings.waivers import Policy
from torchhooks.knowledge import parse_toml
from torchhooks.settings.layers import Settings

SITE = "lib/python3/site-packages"


def settings_file(lab, **keys):
    rows = "".join(f"{key} = {json.dumps(value)}\n" for key, value in {"reason": "unused", **keys}.items())
    return write(lab.home / "settings.toml", f"[[waive]]\n{rows}")


def offered(finding):
    keys = finding.extra["waiver"].partition(" with ")[2].rpartition(" to the")[0]
    return parse_toml(f"waiver = {{{keys}}}")["waiver"]


@pytest.fixture
def two_users(lab):
    shared = lab.library("dep/libdep.so", uses("f"), lab.library("gone/libgone.so", defines("f")))
    modules = [lab.module(f"{SITE}/{name}.so", "", shared, runpath(shared.parent)) for name in "ab"]
    assert all("libgone" in lab.imports(module) for module in modules)
    return [str(path) for path in (shared, *modules)]


def test_a_broken_dependency_is_one_finding_that_names_every_user(lab, two_users):
    assert only_error(audit(lab.home / SITE), "missing-library").files == two_users


@pytest.mark.parametrize("glob", ["*/a.so", "a.so"])
def test_waiving_one_user_leaves_the_other_an_error(lab, two_users, glob):
    shared, a, b = two_users
    report = audit(lab.home / SITE, config=settings_file(lab, code="missing-library", file=glob))
    assert [(each.severity, each.files) for each in report.worst_first()] == [
        ("error", [shared, b]),
        ("waived", [shared, a]),
    ]
    assert report.extra["audited"] == [
        {
            "path": str(lab.home / SITE),
            "checked": 2,
            "errors": 1,
            "warnings": 0,
            "waived": 1,
            "unchecked": 0,
            "codes": ["missing-library"],
        }
    ]


@pytest.mark.parametrize(
    ("keys", "waived"),
    [
        ({"file": "libdep.so"}, True),
        ({"file": ["*/a.so", "*/b.so"]}, True),
        ({"library": "libgone.*"}, True),
        ({"library": "libother.so"}, False),
        ({"symbol": "*"}, False),
        ({"code": "underlinked"}, False),
    ],
)
def test_each_key_of_a_waiver(lab, two_users, keys, waived):
    report = audit(lab.home / SITE, config=settings_file(lab, **{"code": "missing-library", **keys}))
    unwaived = [("error", "missing-library"), ("warning", "unused-waiver")]
    assert verdicts(report) == ([("waived", "missing-library")] if waived else unwaived)


@pytest.mark.parametrize("glob", ["lost::first*", "_ZN4lost5firstEv"])
def test_a_waiver_of_a_symbol_takes_either_spelling_and_leaves_the_others(lab, glob):
    code = "namespace lost { int first(); int second(); } int n = lost::first() + lost::second();"
    assert "undefined symbol" in lab.imports(lab.module(f"{SITE}/a.so", code, cxx=True))
    report = audit(lab.home / SITE, config=settings_file(lab, code="undefined-symbol", symbol=glob))
    assert [(each.severity, each.symbols) for each in report.worst_first()] == [
        ("error", ["_ZN4lost6secondEv"]),
        ("waived", ["_ZN4lost5firstEv"]),
    ]


def test_opposite_abi_flags_each_get_their_own_fix(lab):
    flag = "-D_GLIBCXX_USE_CXX11_ABI={}".format
    for name, ours in (("a", 0), ("b", 1)):
        declared = f"#include <string>\nint size_{name}(const std::string&)"
        needed = lab.library(f"dep/lib{name}.so", declared + "{ return 0; }", flag(1 - ours), cxx=True)
        code = f'{declared}; int n = size_{name}("");'
        assert lab.imports(lab.module(f"site/{name}.so", code, needed, runpath(needed.parent), flag(ours), cxx=True))
    fixes = {each.files[0][-4]: each.extra["remedy"] for each in errors(audit(lab.home / "site"))}
    assert fixes == {"a": {"kind": "recompile", "flag": flag(1)}, "b": {"kind": "recompile", "flag": flag(0)}}


def test_the_remedies_of_one_cause_add_up(lab):
    for name in "ab":
        lab.library(f"dep/lib/libabsl_{name}.so", f"namespace absl {{ int {name}() {{ return 0; }} }}", cxx=True)
        lab.module(f"site/{name}.so", f"namespace absl {{ int {name}(); }} int n = absl::{name}();", cxx=True)
    finding = only_error(audit(lab.home / "site", search=lab.home / "dep"), "underlinked")
    assert finding.fix.startswith("link with -labsl_a -labsl_b") and "remedies" not in finding.extra
    assert (
        finding.extra["remedy"]["libraries"] == ["absl_a", "absl_b"] and finding.extra["remedy"]["package"] == "abseil"
    )


@pytest.mark.real
def test_each_offered_waiver_silences_its_finding_and_no_other(lab):
    gone = [lab.library(f"gone/libgone{number}.so") for number in range(2)]
    for package, code, *libraries in (
        ("a", uses("ncclSend", "cudnnCreate", "nowhere")),
        ("b", uses("ncclSend")),
        ("c[1]", "", *gone),
    ):
        lab.module(f"{SITE}/{package}/m.so", code, *libraries)
        write(lab.home / SITE / package / "__init__.py", "from . import m")
    found = errors(audit(lab.home / SITE))
    assert len(found) == 5
    for finding in found:
        assert "site-packages/*" not in finding.extra["waiver"]
        left = errors(audit(lab.home / SITE, config=settings_file(lab, **offered(finding))))
        assert [each.message for each in left] == [each.message for each in found if each is not finding]


def test_random_offered_waivers_are_exact():
    chance = random.Random(1)
    folders = ["/x/site-packages/p", "/x/site-packages/q", "/y/site-packages/p", "/x/lib", "/y/lib"]
    for _ in range(150):
        faults = [
            Fault("missing-library", NotFound(name), (AddDependency((name,)),), path, library=name)
            for path in (f"{chance.choice(folders)}/m{chance.randrange(7)}.so" for _ in range(chance.randrange(1, 25)))
            for name in chance.sample("abc", 1)
        ]
        before = judge(faults, Policy(), "spack").findings
        (keys,) = ast.literal_eval(before[0].extra["waiver"].partition(" = ")[2])
        after = judge(faults, Settings().layered({"waive": [keys]}, "").policy, "spack").findings
        assert [each.severity for each in after] == ["waived"] + ["error"] * (len(before) - 1)
        assert [each.files for each in after] == [each.files for each in before]


def test_a_guess_never_stops_a_build_and_the_best_evidence_leads():
    def finding(*grades):
        faults = [Fault("missing-library", NotFound("x"), (AddDependency(("x",)),), grade=each) for each in grades]
        (only,) = judge(faults, Policy(), "shell").findings
        return only.severity, only.extra["evidence"]

    assert finding(Grade.GUESSED) == ("warning", "guessed")
    assert finding(Grade.GUESSED, Grade.DERIVED) == ("error", "derived")
    assert finding(Grade.DERIVED, Grade.SEEN) == ("error", "seen")


@pytest.mark.parametrize(
    "step",
    [
        "torchhooks.binary.loader.files.Files.read",
        "torchhooks.auditing.subjects.Subjects.open",
        "torchhooks.auditing.checks.static_tls.check",
        "torchhooks.auditing.auditor.attributed",
    ],
)
def test_a_bug_of_ours_costs_one_file_and_never_passes_as_clean(lab, monkeypatch, step):
    unlucky, other = lab.module("site/a.so", uses("cudnnCreate")), lab.module("site/b.so", uses("ncclSend"))
    real = pkgutil.resolve_name(step)

    def fails_for_one(*arguments):
        if any(str(unlucky) in (each, getattr(each, "path", ""), getattr(each, "file", "")) for each in arguments):
            raise KeyError("planted")
        return real(*arguments)

    monkeypatch.setattr(step, fails_for_one)
    report = torchhooks.audit(unlucky.parent, python=sys.executable)
    (bug,) = [each for each in errors(report) if each.code == "internal-error"]
    assert bug.files == [str(unlucky)] and "a.so: KeyError" in bug.summary and "planted" in bug.extra["traceback"]
    assert [str(other)] in [each.files for each in errors(report)]
    other.unlink()
    lab.module("site/a.so", "", runpath("relative"))
    assert not torchhooks.audit(unlucky.parent).ok


def test_a_bug_outside_any_file_never_passes_as_clean(lab, monkeypatch):
    monkeypatch.setattr("torchhooks.auditing.auditor.all_checks", None)
    assert verdicts(torchhooks.audit(lab.module("ext.so"))) == [("error", "internal-error")]
