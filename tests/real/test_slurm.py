"""`site --slurm`, on a real Slurm of one node that listens only on loopback."""

import getpass
import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from xml.etree import ElementTree

import pytest

from exercising import FOREIGN, NATIVE, USES_TWICE, settings_with, statuses_of
from lab import defines, environment, run, uses, write
from module_site import ModuleSite, statuses

CONFIGURATION = """ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/none
CredType=cred/none
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={home}
SlurmdSpoolDir={home}
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/node.pid
ProctrackType=proctrack/pgid
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2
SlurmdParameters=config_overrides
PartitionName=short Nodes=node Default=YES
PartitionName=old Nodes=node
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def slurm(lab):
    values = {"host": "localhost", "user": getpass.getuser(), "ports": (free_port(), free_port())}
    file = write(lab.home / "slurm/slurm.conf", CONFIGURATION.format(home=lab.home / "slurm", **values))
    with ExitStack() as daemons, open(lab.home / "slurm/log", "w") as log:
        for command in (["/usr/sbin/slurmctld", "-D"], ["/usr/sbin/slurmd", "-D", "-N", "node"]):
            daemon = subprocess.Popen(command, env=environment(SLURM_CONF=file), stdout=log, stderr=log)
            daemons.enter_context(daemon)
            daemons.callback(daemon.terminate)
        deadline = time.monotonic() + 60
        while "idle" not in run("sinfo", SLURM_CONF=file).stdout:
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
    from_a_shell = run("srun", "--ntasks=2", *command, SLURM_PTY_PORT=1, **slurm)  # as salloc's shell leaves it
    assert [each["ranks"] for each in json.loads(from_a_shell.stdout)["findings"]] == [[1]]
