"""`site --slurm`, on a real Slurm of two nodes that listens only on loopback."""

import getpass
import json
import shlex
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from xml.etree import ElementTree

import pytest

from exercising import FOREIGN, NATIVE, USES_TWICE, settings_with, stand_in_torch, statuses_of
from lab import defines, environment, run, uses, write
from module_site import ModuleSite, causes, statuses
from torchhooks.knowledge import table

NODES = ("node", "rack")  # neither is this host's name; rack has a GPU, for which a plain file stands
CONFIGURATION = """ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/none
CredType=cred/none
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={home}
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
ProctrackType=proctrack/pgid
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0
SelectType=select/cons_tres
GresTypes=gpu
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]} CPUs=2
NodeName=rack NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]} CPUs=2 Gres=gpu:1
SlurmdParameters=config_overrides
PartitionName=short Nodes=node Default=YES
PartitionName=old Nodes=node
PartitionName=gpu Nodes=rack
PartitionName=both Nodes=node,rack
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def slurm(lab):
    values = {"host": "localhost", "user": getpass.getuser(), "ports": [free_port() for _ in range(3)]}
    file = write(lab.home / "slurm/slurm.conf", CONFIGURATION.format(home=lab.home / "slurm", **values))
    for name in NODES:
        (lab.home / "slurm" / name).mkdir()
    write(lab.home / "slurm/gres.conf", f"NodeName=rack Name=gpu File={write(lab.home / 'slurm/card0', '')}")
    with ExitStack() as daemons, open(lab.home / "slurm/log", "w") as log:
        for command in (["/usr/sbin/slurmctld", "-D"], *(["/usr/sbin/slurmd", "-D", "-N", name] for name in NODES)):
            daemon = subprocess.Popen(command, env=environment(SLURM_CONF=file), stdout=log, stderr=log)
            daemons.enter_context(daemon)
            daemons.callback(daemon.terminate)
        deadline = time.monotonic() + 60
        while set(run("sinfo", "-hN", "--format=%t", SLURM_CONF=file).stdout.split()) != {"idle"}:
            assert time.monotonic() < deadline, (lab.home / "slurm/log").read_text()
            time.sleep(0.3)
        yield {"SLURM_CONF": file, "SBATCH_PARTITION": "short", "SBATCH_EXPORT": "NONE"}


def test_loads_and_audits_happen_on_the_node(lab, slurm):
    site = ModuleSite(lab)
    site.program("app/1", uses("f"), site.library("dep/1", "libdep.so", defines("f")))
    site.module("dep/1")
    site.module("app/1", text='if not os.getenv("SLURM_JOB_ID") then depends_on("dep/1") end')
    assert statuses(site.report()) == {"app/1": "ok", "dep/1": "ok"}
    cached = set((lab.home / "cache/torchhooks/site").iterdir())
    assert statuses(site.report("--slurm", "--jobs", "2", **slurm)) == {"app/1": "broken", "dep/1": "ok"}
    assert set((lab.home / "cache/torchhooks/site").iterdir()) == cached


def test_modules_against_partitions(lab, slurm):
    site = ModuleSite(lab)
    # One node stands for two kinds: the operator meets its foreign instruction only in the partition `old`.
    by_partition = "#include <stdlib.h>\n#include <string.h>\n" + FOREIGN.replace(
        "{ __asm__", '{ if (!strcmp(getenv("SLURM_JOB_PARTITION"), "old")) __asm__'
    )
    for name, code in (("fastop/1", NATIVE), ("fastop/2", by_partition)):
        site.extension(name, "fastop", code)
        site.module(name)
    arguments = ["--verify", "--slurm", "--partition=short", "--partition=old", "--report", lab.home / "report.json"]
    arguments += ["--config", settings_with(lab.home, twice=USES_TWICE)]
    text = site.survey(*arguments, **slurm).stdout
    assert "module    short  old\nfastop/1  ok     ok\nfastop/2  ok     broken\n" in text
    report = json.loads((lab.home / "report.json").read_text())
    assert [(each["code"], each["partitions"]) for each in report["findings"]] == [("crash", ["old"])]
    cases = ElementTree.fromstring(site.survey(*arguments, "--format=junit", **slurm).stdout).findall(".//testcase")
    assert len(cases) == 4 and [(each.get("classname"), each.get("name")) for each in cases if len(each)] == [
        ("modules.old", "fastop/2")
    ]
    page = site.survey(*arguments, "--format=html", **slurm).stdout
    assert '<th scope="col">old</th>' in page and '<td class="ok">ok</td><td class="broken">broken</td>' in page
    assert "fastop/1  ok     ok" in site.survey(*arguments, SBATCH_GRES="gpu:1", **slurm).stdout
    refused = site.survey(*arguments, "--partition=nonesuch", **slurm)
    assert refused.returncode == 2 and "partition" in refused.stderr


def test_two_tasks_of_srun_give_one_report(lab, venv, slurm):
    venv.package("fastop")
    config = settings_with(lab.home, even="import os\nassert os.environ['SLURM_PROCID'] == '0'")
    command = [
        sys.executable,
        "-m",
        "torchhooks",
        "verify",
        "--python",
        venv.python,
        "--config",
        config,
        "--format=json",
    ]
    report = json.loads(run("srun", "--ntasks=2", *command, **slurm).stdout)
    assert statuses_of(report) == {"even": "failed"} and [each["ranks"] for each in report["findings"]] == [[1]]
    # What salloc runs for its shell at a site with use_interactive_step. `script` gives it a terminal.
    tasks = shlex.join(map(str, ["srun", "--ntasks=2", *command, "--report", lab.home / "report.json"]))
    shell = ["srun", "--interactive", "--preserve-env", "--pty", "sh", "-c", f'[ "$SLURM_PTY_PORT" ] && {tasks}']
    job = shlex.join(["salloc", "--partition=short", "--ntasks=2", *shell])
    said = run("script", "--quiet", "--command", job, "/dev/null", stdin="", **slurm).stdout
    assert (lab.home / "report.json").exists(), said
    assert [found["ranks"] for found in json.loads((lab.home / "report.json").read_text())["findings"]] == [[1]]


def test_ranks_on_two_nodes_meet_though_the_first_has_no_torch_that_imports(lab, venv, slurm):
    """This is why the ranks do not meet through torch's store."""
    venv.package("torch", "import os\nif os.environ['SLURM_PROCID'] == '0':\n    import absent_on_this_node")
    command = [sys.executable, "-m", "torchhooks", "verify", "--python", venv.python, "--skip=torch:[!z]*"]
    result = run("srun", "--partition=both", "--nodes=2", *command, "--format=json", **slurm)
    report = json.loads(result.stdout)
    assert result.returncode == 1 and [row["rank"] for row in report["ranks"]] == [0, 1]
    assert [(found["code"], found["ranks"]) for found in report["findings"]] == [("missing-dependency", [0])]


def test_a_gpu_is_asked_for_whatever_the_flags_and_must_then_start(lab, slurm):
    site = ModuleSite(lab)
    stand_in_torch(site.extension("fastop/1", "fastop", NATIVE).parent.parent, gpus=0)
    site.module("fastop/1")
    skipped = dict.fromkeys(table("exercises")["torch"], "skip('a stand-in')")
    arguments = [
        "--verify",
        "--slurm",
        "--partition=short,gpu",
        "--config",
        settings_with(lab.home, "", "torch", **skipped),
    ]
    report = site.report(*arguments, SBATCH_GRES_FLAGS="disable-binding", **slurm)
    assert report["modules"][0]["partitions"] == {"short": "ok", "gpu": "broken"}
    assert "torch cannot use it" in report["findings"][0]["message"]


def test_each_partition_has_its_own_module_tree(lab, slurm):
    site, trees = ModuleSite(lab), {name: lab.home / name for name in ("short", "old")}
    for name, tree in trees.items():
        library = site.library(f"{name}/dep/1", "libdep.so", defines("f"))
        site.module("dep/1", folder=tree, prefix=site.prefix(f"{name}/dep/1"))
    site.program("app/1", uses("f"), library), site.module("app/1", "dep/1")
    site.module("extra/1", folder=trees["old"], text='LmodError("no licence")')
    setup = f"[ $SLURM_JOB_PARTITION != gpu ] && MODULEPATH+=:{lab.home}/$SLURM_JOB_PARTITION"
    arguments = ["--slurm", "--partition=short,old,gpu", "--node-setup", setup]
    write(site.prefix("old/dep/1") / "easybuild/dep.eb", ""), library.unlink()
    site.library("old/dep/1", "libother.so")
    report = site.report(*arguments, "--report", lab.home / "report.json", **slurm)
    assert {row["name"]: row["partitions"] for row in report["modules"]} == {
        "app/1": {"short": "ok", "old": "broken"},
        "short: dep/1": {"short": "ok"},
        "old: dep/1": {"old": "ok"},
        "extra/1": {"old": "unloadable"},
        "gpu: *": {"gpu": "unchecked"},
    }
    assert ("missing-library", "old: dep/1", ["app/1"]) in causes(report)
    assert any(command.startswith("# in a job on old: mkdir") for command in report["commands"])
    # The same cause in one more partition is new, and a glob need not match everywhere.
    site.remove("short/dep/1"), site.library("short/dep/1", "libother.so")
    arguments[1] = "--partition=short,old"
    again = site.survey("app", "extra", *arguments, "--baseline", lab.home / "report.json", **slurm)
    assert again.returncode == 1 and "new     app/1" in again.stdout and "extra/1  -      unloadable" in again.stdout
