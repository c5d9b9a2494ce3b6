"""What torchhooks could not look at is never reported as clean."""

import bz2
import gzip
import io
import json
import os
import random
import sys
import zipfile
from xml.etree import ElementTree

import pytest

from lab import audit, cli, cli_without_privileges, defines, only_error, run, uses, verdicts, write
from module_site import ModuleSite, statuses
from python_site import constructor

LOG = b"[1/2] Building a.o\n" * 50 + b"/usr/bin/ld: cannot find -lre2\nninja: build stopped: subcommand failed.\n"


@pytest.fixture
def broken_program(lab):
    return lab.program("store/lib/tool", uses("f"), lab.library("gone/libgone.so", defines("f")))


@pytest.mark.parametrize("link", ["lib", "opt/current"])
def test_a_directory_behind_a_link_is_audited_once(lab, broken_program, link):
    (lab.home / "prefix/opt").mkdir(parents=True)
    for name in (link, "lib64"):
        (lab.home / "prefix" / name).symlink_to(broken_program.parent)
    (broken_program.parent / "loop").symlink_to(".")
    report = audit(lab.home / "prefix")
    assert report.checked == 1 and len(only_error(report, "missing-library").files) == 1


@pytest.mark.parametrize("target", ["/", "..", "/usr/lib", "/proc"])
def test_a_link_to_the_system_is_skipped_and_says_so(lab, target):
    (lab.program("prefix/bin/tool").parent.parent / "link").symlink_to(target)
    report = audit(lab.home / "prefix")
    assert (report.checked, report.findings) == (1, []) and "prefix/link" in report.skipped[0]


@pytest.mark.parametrize(("path", "mode"), [("lib", 0), ("lib", 0o444), ("lib", 0o111), ("lib/libx.so", 0), (".", 0)])
def test_what_may_not_be_read_is_counted_in_the_last_line(lab, path, mode):
    closed = lab.library("prefix/lib/libx.so").parent.parent / path
    closed.chmod(mode)
    result = cli_without_privileges("audit", lab.home / "prefix")
    closed.chmod(0o755)
    assert result.returncode == 1 and "error[not-audited]" in result.stdout
    assert result.stdout.endswith("1 error, 0 warnings, 1 unchecked\n")


def test_a_named_file_that_is_no_binary(lab):
    assert verdicts(audit(write(lab.home / "libx.so", "INPUT(libx.so.1)"))) == [("error", "not-audited")]


def test_a_tree_with_only_another_machines_files(lab):
    data = (library := lab.library("prefix/lib/libx.so")).read_bytes()
    library.write_bytes(data[:18] + (243).to_bytes(2, "little") + data[20:])
    assert verdicts(audit(lab.home / "prefix")) == [("error", "not-audited")]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import time; time.sleep(99)", "time limit"),
        ("import os; os.kill(os.getpid(), 9)", "killed"),
        ("import os, time; os.kill(os.getppid(), 9); time.sleep(99)", "killed"),
        ("import os; os._exit(0)", "exited by itself"),
        ("raise MemoryError", "out of memory"),
        ("open(__path__[0] + '/cache', 'w')", "writes into"),
    ],
)
def test_an_import_that_gives_no_answer(venv, source, said):
    venv.module("p/m")
    package = venv.package("p", f"from . import m\n{source}")
    finding = only_error(
        venv.audit(confirm=True, settings="trial_seconds = 3" if "limit" in said else ""), "not-audited"
    )
    assert said in finding.summary and finding.files == [str(package)] and "*/p/__init__.py" in finding.extra["waiver"]


def test_a_library_whose_load_never_ends(venv):
    venv.library("p/libslow.so", "#include <unistd.h>\n" + constructor("sleep(99)"))
    venv.package("p")
    assert "libslow.so" in only_error(venv.audit(confirm=True, settings="trial_seconds = 3"), "not-audited").summary


def zipped(method):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        archive.writestr("a.log", LOG)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "status", "said"),
    [
        (zipped(zipfile.ZIP_DEFLATED), 2, "unpack it"),
        (zipped(zipfile.ZIP_STORED), 2, "unpack it"),
        (gzip.compress(bz2.compress(LOG)), 2, "unpack it"),
        (LOG.decode().encode("utf-16"), 2, "UTF-16"),
        (LOG.decode().encode("utf-16-be"), 2, "UTF-16"),
        (b"", 2, "is empty"),
        (random.Random(1).randbytes(9000), 1, "1 unchecked"),
        (bz2.compress(LOG)[:-20], 1, "1 unchecked"),
    ],
    ids=["zip", "stored zip", "packed twice", "utf-16", "utf-16 without a mark", "empty", "binary", "cut short"],
)
def test_a_log_that_cannot_be_read(tmp_path, content, status, said):
    (tmp_path / "log").write_bytes(content)
    result = cli("explain", tmp_path / "log")
    assert result.returncode == status and said in result.stdout + result.stderr


@pytest.mark.parametrize("closed", ["apps/a/1", "modules/a"])
@pytest.mark.real
def test_every_form_of_a_sites_report_shows_what_is_unchecked(lab, closed):
    site = ModuleSite(lab)
    for name in ("a/1", "b/1"):
        site.program(name)
        site.module(name)
    (lab.home / closed).chmod(0)
    shown = {
        form: cli_without_privileges("site", "--format", form, **site.variables)
        for form in ("text", "json", "junit", "html")
    }
    excused = cli_without_privileges("site", "--exit-zero", **site.variables)
    (lab.home / closed).chmod(0o755)
    assert {each.returncode for each in shown.values()} == {1} and excused.returncode == 0
    assert sorted(statuses(json.loads(shown["json"].stdout)).values()) == ["ok", "unchecked"]
    assert shown["text"].stdout.endswith("2 modules: 1 ok, 1 unchecked; 1 error, 0 warnings, 1 unchecked\n")
    assert ElementTree.fromstring(shown["junit"].stdout).find("testsuite").get("errors") == "1"
    assert '<td class="unchecked">' in shown["html"].stdout and "Nothing is broken" not in shown["html"].stdout
    assert statuses(site.report()) == {"a/1": "ok", "b/1": "ok"}


@pytest.mark.parametrize(("baseline", "said"), [("/dev/zero", "larger than 128 MB"), ("deep", "not a JSON report")])
def test_a_baseline_past_the_limits_is_refused(lab, baseline, said):
    write(lab.home / "deep", "[" * 1_000_000)
    result = ModuleSite(lab).survey("--baseline", lab.home / baseline)
    assert result.returncode == 2 and said in result.stderr


@pytest.mark.parametrize("closing", ["| true", ">&-", ">/dev/full"])
@pytest.mark.parametrize("command", ["audit", "site"])
def test_the_report_is_saved_through_a_link_whatever_becomes_of_the_output(lab, command, closing):
    site, link, target = ModuleSite(lab), lab.home / "latest.json", write(lab.home / "nights/1.json", "old")
    program = site.program("a/1")
    site.module("a/1")
    link.symlink_to("nights/1.json")
    target.chmod(0o640)
    words = [sys.executable, "-m", "torchhooks", command, *[program] * (command == "audit"), "--report", link]
    result = run("sh", "-c", f'"$@" {closing}', "-", *words, PYTHONUNBUFFERED=1, **site.variables)
    assert link.is_symlink() and json.loads(target.read_text())["checked"] == 1 and "Traceback" not in result.stderr
    assert (os.listdir(target.parent), target.stat().st_mode & 0o777) == (["1.json"], 0o640)
