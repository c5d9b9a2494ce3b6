"""Builds the whole of PyTorch and three extensions under real `eb` with the hooks in fail mode, and then uses them.

Each stage that ends well is recorded, and ccache keeps the objects, so an interrupted run goes on where it was. The
logs, the build trees and the modules stay in the tests' cache, below pytorch-build.
"""

import json
import os
import re
import resource
import shutil
import sys
import time
from typing import NamedTuple

import provision
from debian_root import DebianRoot

HOME = provision.CACHE / "pytorch-build"
SITE = HOME / "root/site"
SOURCE = "/site/build/PyTorch/2.6.0/system-system/pytorch-2.6.0"
COLD_LOG = HOME / "cold.ninja_log"  # of the last build that ccache did not help
FILES = "/torchhooks/benchmarks/pytorch"
ROOT = DebianRoot(
    HOME / "root",
    PATH="/site/system/EasyBuild/bin:/usr/bin:/usr/sbin:/usr/share/lmod/lmod/libexec",
    LMOD_CMD="/usr/share/lmod/lmod/libexec/lmod",
    MODULEPATH="/site/modules/all",
    EASYBUILD_PREFIX="/site",
    EASYBUILD_TMPDIR="/site/tmp",
    EASYBUILD_ROBOT_PATHS="/site/sources",
    EASYBUILD_MINIMAL_BUILD_ENV="CC:clang,CXX:clang++",
    EASYBUILD_DISABLE_RPATH="1",
    EASYBUILD_ALLOW_USE_AS_ROOT_AND_ACCEPT_CONSEQUENCES="1",
    TORCHHOOKS_MODE="fail",
)
EB = 'eb --hooks="$(torchhooks path hooks)" --rebuild --disable-cleanup-builddir'
LOADED = 'eval "$($LMOD_CMD bash load PyTorch-bundle)" && '
FINDING = re.compile(r"(?:error|warning)\[[\w-]+\].*")


def in_root(name, script, status=0, **variables):
    """Returns what the script printed. It ends the benchmark if the script's status is not the expected one."""
    log = HOME / f"{name}.log"
    with open(log, "wb") as output:
        ended = ROOT.run(script, output, **variables)
    printed = log.read_text(errors="replace")
    if bool(ended) != bool(status):
        sys.exit(f"{printed[-3000:]}\n{name} ended with status {ended}; its output is in {log}")
    return printed


def cleanly(name, script):
    printed = in_root(name, script)
    if findings := FINDING.findall(printed):
        sys.exit("\n".join([f"{name} has findings, though the software works:", *findings]))
    return printed


def copy_checkout():
    copy = ROOT.folder / "torchhooks"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(provision.CHECKOUT, copy, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))


def make_site():
    ROOT.create()
    copy_checkout()
    in_root("prepare", f"bash {FILES}/prepare.sh")
    shutil.copy(provision.source_release("torch_scatter", "2.1.2"), SITE / "sources")
    return "the root and the site are made"


def stop_without_the_cure():
    (SITE / "no-cure.toml").write_text("cures.gloo = false\n")
    started, script = time.monotonic(), f"{EB} --buildpath=/site/build-stopped {FILES}/PyTorch-2.6.0.eb"
    printed = in_root("no-cure", script, status=1, TORCHHOOKS_CONFIG="/site/no-cure.toml")
    seconds, objects = time.monotonic() - started, list(SITE.glob("build-stopped/**/*.dir/**/*.o"))
    (finding,) = set(FINDING.findall(printed))
    assert "gloo" in finding and not objects, (finding, objects[:3])
    shutil.rmtree(SITE / "build-stopped")
    return f"with cures.gloo = false, eb stops after {seconds:.0f} s and before any object: {finding}"


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


class Timed(NamedTuple):
    printed: str
    seconds: float
    compiled: int
    summary: str


def timed(name, script, **options):
    in_root("ccache", "ccache --zero-stats")
    started, used = time.monotonic(), cpu_seconds()
    printed = in_root(name, script, **options)
    seconds, used = time.monotonic() - started, cpu_seconds() - used
    cache = json.loads(in_root("ccache", "ccache --print-stats --format=json"))
    summary = (
        f"{name}: {seconds:.0f} s, {used:.0f} CPU s; {cache['cache_miss']} compiled, {cache['direct_cache_hit']} cached"
    )
    return Timed(printed, seconds, cache["cache_miss"], summary)


def with_our_share(run, report):
    report = json.loads(report.read_text())
    ours = sum(report["seconds"].values())
    share = f"torchhooks: {ours:.1f} s, or {ours / run.seconds:.2%}: {report['seconds']}"
    return f"{run.summary}\n  {share}\n  changes: {report['changes']}"


def installed_report(name):
    return SITE / f"software/{name}/2.6.0/easybuild/torchhooks-report.json"


def fail_one_suite():
    """The whole build, up to the end of its tests. One of them fails, so that there is something to resume."""
    shutil.copy(f"{ROOT.folder}{FILES}/fail_one_suite.py", next(SITE.glob("system/Python/lib/*/site-packages")))
    (SITE / "fail-one-suite").touch()
    run = timed("PyTorch", f"{EB} {FILES}/PyTorch-2.6.0.eb", status=1, PYTEST_PLUGINS="fail_one_suite")
    assert {finding.partition(":")[0] for finding in FINDING.findall(run.printed)} == {"error[test-failure]"}
    if run.compiled > 1000:
        shutil.copy(f"{ROOT.folder}{SOURCE}/build/.ninja_log", COLD_LOG)
    return with_our_share(run, ROOT.folder / re.search(r"the report is in /(.*)", run.printed)[1])


def resume():
    (SITE / "fail-one-suite").unlink(missing_ok=True)
    (command,) = re.findall(r"^resume  (.*)", (HOME / "PyTorch.log").read_text(errors="replace"), re.M)
    run = timed("resumed", command, PYTEST_PLUGINS="fail_one_suite")
    assert not FINDING.search(run.printed), FINDING.findall(run.printed)
    log = max(SITE.glob("software/PyTorch/2.6.0/easybuild/*.log")).read_text(errors="replace")
    objects, suites = (
        re.findall(r"(?m)^ *\[\d+/\d+\] .* -c ", log),
        set(re.findall(r"^Running (\S+) \d+/\d+", log, re.M)),
    )
    return f"{with_our_share(run, installed_report('PyTorch'))}\n  {len(objects)} objects built; suites run: {suites}"


def build_extensions():
    run = timed("PyTorch-bundle", f"{EB} {FILES}/PyTorch-bundle-2.6.0.eb")
    assert not FINDING.search(run.printed), FINDING.findall(run.printed)
    return with_our_share(run, installed_report("PyTorch-bundle"))


def use():
    return in_root("use", f"{LOADED} python {FILES}/use.py").strip()


def check():
    scripts = {
        "audit": f"{LOADED} torchhooks audit $EBROOTPYTORCH $EBROOTPYTORCHMINBUNDLE --python python --confirm",
        "verify": f"{LOADED} torchhooks verify",
        "site": "torchhooks site --confirm",
    }
    return "\n".join(f"{name}: {cleanly(name, script).splitlines()[-1]}" for name, script in scripts.items())


def once(stage):
    record = HOME / f"{stage.__name__}.done"
    if not record.exists():
        record.write_text(stage())
    print(record.read_text(), flush=True)
    return record


def main(_scratch):
    if os.geteuid() != 0:
        sys.exit("this benchmark needs the superuser, for debootstrap and chroot")
    HOME.mkdir(parents=True, exist_ok=True)
    once(make_site)
    copy_checkout()
    in_root("install", "pip install -q /torchhooks")
    records = [once(stage) for stage in (stop_without_the_cure, fail_one_suite, resume, build_extensions, use, check)]
    for record in records:  # the next run starts again, with what ccache has
        record.unlink()
