"""The cache of `site` saves work, and never changes an answer."""

import os
import pickle
import random
import shutil
import subprocess
import sys
import time
from hashlib import sha256

import pytest

from lab import defines, environment, uses, write
from module_site import TOOLS, ModuleSite, statuses
from torchhooks.site import cache

STEPS = int(os.environ.get("STEPS", "8"))


class ChangingSite(ModuleSite):
    def __init__(self, lab, tool):
        super().__init__(lab, tool)
        self.good = lab.library("good/libdep.so", defines("f")).read_bytes()
        self.bad = lab.library("bad/libdep.so", defines("g")).read_bytes()
        self.settings = write(lab.home / "settings.toml", "")
        dep = self.library("dep/1", "libdep.so", defines("f"))
        (self.prefix("early/1") / "lib").mkdir(parents=True)
        self.program("app/1", uses("f"), dep)
        self.extension("ext/1", "ext", uses("f"), dep)
        self.package("pure/1", "pure", "import ext")
        for name, *needs in (
            ["dep/1"],
            ["early/1"],
            ["app/1", "dep", "early/1"],
            ["ext/1", "dep/1"],
            ["pure/1", "ext/1"],
        ):
            self.module(name, *needs)

        self.where = write(lab.home / "where", "/none\n")
        hook = f'prepend_path("LD_LIBRARY_PATH", io.open("{self.where}"):read("*l"))'
        write(lab.home / "hooks/SitePackage.lua", f'require("Hook").register("load", function() {hook} end)')
        self.variables["LMOD_PACKAGE_PATH"] = lab.home / "hooks"
        self.sourced = write(lab.home / "sourced.tcl", "")
        write(
            self.modules / "sourcing/1",
            f"#%Module\nsource {self.sourced}\nprepend-path PATH {self.prefix('app/1')}/bin\n",
        )

    def put(self, name, content):
        """In place, and with the old time stamp."""
        path = self.prefix(name) / "lib/libdep.so"
        path.parent.mkdir(parents=True, exist_ok=True)
        before = path.stat() if path.exists() else None
        if before:
            path.chmod(0o755)
        path.write_bytes(content)
        if before:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def changes(self, chance):
        content = chance.choice([self.good, self.bad, self.bad, self.good[:500]])
        reads = 'prepend_path("LD_LIBRARY_PATH", os.getenv("EXTRA") or "/none")'
        if not self.is_lmod:
            reads = "prepend-path LD_LIBRARY_PATH [getenv EXTRA /none]"
        waiver = '[[waive]]\ncode = "undefined-symbol"\nreason = "r"'
        folder = self.lab.home / chance.choice(["good", "bad"])
        return [
            lambda: self.where.write_text(f"{folder}\n"),
            lambda: self.sourced.write_text(f"prepend-path LD_LIBRARY_PATH {folder}\n"),
            lambda: write(
                self.modules / ".modulerc", f"#%Module\nmodule-alias dep {chance.choice(['dep', 'early'])}/1\n"
            ),
            lambda: (self.prefix("dep/1") / "lib/libdep.so").chmod(chance.choice([0, 0o755])),
            lambda: self.put("dep/1", chance.choice([content, self.good])),
            lambda: self.put("early/1", content),
            lambda: (self.prefix("early/1") / "lib/libdep.so").unlink(missing_ok=True),
            lambda: (self.put("dep/2", content), self.module("dep/2")),
            lambda: self.file("dep/2").unlink(missing_ok=True),
            lambda: write(self.modules / "dep/.version", f"#%Module\nset ModulesVersion {chance.choice('12')}\n"),
            lambda: self.module("ext/1", *chance.choice([[], ["dep/1"], ["gone/1"]]), text=reads),
            lambda: self.variables.update(EXTRA=self.lab.home / chance.choice(["good", "bad"])),
            lambda: self.package("pure/1", "pure", chance.choice(["", "import ext"])),
            lambda: self.settings.write_text(chance.choice(["", waiver, "checks.missing-library = false"])),
        ]

    def answer(self, *arguments):
        return self.report("--config", self.settings, *arguments)

    def entries(self):
        return {path: path.stat().st_ino for path in (self.lab.home / "cache/torchhooks/site").iterdir()}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.real
def test_the_cached_answer_equals_a_fresh_one_whatever_changes(lab, tool):
    site, chance, seen = ChangingSite(lab, tool), random.Random(tool), set()
    site.answer()
    for step in range(STEPS):
        for change in chance.sample(site.changes(chance), 3):
            change()
        cached = site.answer()
        assert cached == site.answer("--cache", lab.home / f"fresh{step}"), step
        seen.add(str(statuses(cached)))
    assert len(seen) > 2


def test_only_what_has_changed_is_done_again(lab):
    site = ChangingSite(lab, "lmod")
    (site.modules / "sourcing/1").unlink()  # it is broken, and the search for its library lists directories above
    time.sleep(0.05)
    site.answer()
    before = site.entries()
    assert len(before) == 5 and site.report("--config", site.settings, UNRELATED="x") and site.entries() == before
    site.program("app/1")
    site.answer()
    assert len(before.items() - site.entries().items()) == 1


def test_a_file_that_a_site_hook_reads_counts_on_the_next_run(lab):
    site, where = ChangingSite(lab, "lmod"), write(lab.home / "where", f"{lab.home}/good\n")
    hook = f'setenv("LD_LIBRARY_PATH", io.open("{where}"):read("*l"))'
    write(lab.home / "hooks/SitePackage.lua", f'require("Hook").register("load", function() {hook} end)')
    site.variables["LMOD_PACKAGE_PATH"] = lab.home / "hooks"
    assert statuses(site.report("app"))["app/1"] == site.really("app/1") == "ok"
    where.write_text(f"{lab.home}/bad\n")
    assert statuses(site.report("app"))["app/1"] == site.really("app/1") == "broken"


@pytest.mark.real
def test_damage_and_two_runs_at_once(lab):
    site = ChangingSite(lab, "lmod")
    site.put("dep/1", site.bad)
    expected = site.survey().stdout
    for number, path in enumerate(site.entries()):
        data = path.read_bytes()
        path.write_bytes([b"", data[:-9], data.replace(b"dep", b"pep")][number % 3])
    command, variables = [sys.executable, "-m", "torchhooks", "site"], environment(**site.variables)
    runs = [subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [each.communicate()[0] for each in runs] + [site.survey().stdout] == [expected] * 3


def test_another_torchhooks_starts_afresh(lab):
    site = ChangingSite(lab, "lmod")
    other = shutil.copytree(os.path.dirname(os.path.dirname(cache.__file__)), lab.home / "other/torchhooks")
    site.report(PYTHONPATH=other.parent)
    before = site.entries()
    write(other / "errors.py", (other / "errors.py").read_text() + "\n")
    site.report(PYTHONPATH=other.parent)
    assert not before.items() & site.entries().items()


def test_an_entry_cannot_run_anything(tmp_path):
    class Command:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    data = pickle.dumps(Command())
    (tmp_path / "entry").write_bytes(sha256(data).digest() + data)
    assert cache.read_whole(str(tmp_path / "entry")) is None and not (tmp_path / "ran").exists()
