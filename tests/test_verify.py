"""`verify` with a site's own exercises, which need no torch. tests/real/ has the exercises that ship."""

import json
import sys

import pytest

import provision
from easybuild_site import HOOKS, assert_built, assert_stopped, easyconfig, saved_report, stocked_site
from exercising import FOREIGN, NATIVE, USES_TWICE, settings_with, stand_in_nccl, stand_in_torch, statuses_of, verified
from lab import MODULE_SOURCE, cli, distribution, is_running, run, write
from module_site import ModuleSite, statuses
from torchhooks.diagnose.verify.multi_rank import launch_in

SETUP = """import setuptools
setuptools.setup(name="fastop", version="1.0", packages=["fastop"],
                 ext_modules=[setuptools.Extension("fastop._C", ["c.c"])])
"""


def test_each_way_to_fail_costs_one_exercise_and_leaves_nothing(lab, venv):
    venv.package("fastop")
    config = settings_with(
        lab.home,
        "trial_seconds = 2",
        crashes="import os; os.kill(os.getpid(), 11)",
        raises="raise ValueError('odd')",
        hangs=f"import subprocess; subprocess.run(['sh', '-c', 'sleep 99; true {lab.home}'])",
        exits="import os; os._exit(3)",
        skips="skip('not here')",
        works="open('left', 'w').close()",
    )
    home = lab.home / "home"
    home.mkdir()
    report = verified("--python", venv.python, "--config", config, cwd=home, HOME=home, TMPDIR=home)
    failed = dict.fromkeys(["crashes", "raises", "exits"], "failed")
    assert statuses_of(report) == {**failed, "hangs": "unchecked", "skips": "skipped", "works": "ok"}
    assert [each["code"] for each in report["findings"]] == [
        "crash",
        "exercise-failed",
        "not-audited",
        "exercise-failed",
    ]
    assert "subprocess.py" in report["findings"][2]["message"]
    assert not list(home.iterdir()) and not is_running(f"sleep 99; true {lab.home}")


def test_an_exercise_for_another_release_is_skipped(lab, venv):
    distribution(venv.folder, "fastop", "1.2", venv.package("fastop"))
    config = write(lab.home / "s.toml", "[exercises.old]\npackage = 'fastop'\nversions = '<1'\ncode = '1 / 0'")
    report = verified("fastop", "--python", venv.python, "--config", config)
    assert statuses_of(report) == {"old": "skipped"} and not report["findings"]


def test_a_failed_import_gets_the_doctors_cause(venv):
    venv.package("fastop", "from . import _C")
    venv.module("fastop/_C", "", venv.gone())
    report = verified("fastop", "--python", venv.python)
    assert [each["code"] for each in report["findings"]] == ["missing-library"]
    assert [each["code"] for each in verified("--python", venv.python)["findings"]] == ["missing-dependency"]


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        (["--skip", "nonesuch"], "", "matches no exercise"),
        (["flash-attn"], "", "not a name that Python can import"),
        ([], "[exercises.a]\ncode = 'pass'", "needs code, and a package"),
        ([], "[exercises.a]\npackage = 'p'\ncode = 'pass'\ndevices = ['cuda']", "cannot be 'cuda'"),
    ],
)
def test_bad_usage(lab, arguments, settings, words):
    result = cli("verify", *arguments, "--config", write(lab.home / "s.toml", settings))
    assert result.returncode == 2 and words in result.stderr


def test_a_rank_that_never_comes_is_named(lab, venv):
    venv.package("fastop")
    launch = {"TORCHELASTIC_RUN_ID": str(lab.home), "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1"}
    config = settings_with(lab.home, "trial_seconds = 1", works="pass")
    (finding,) = verified("--python", venv.python, "--config", config, RANK=0, **launch)["findings"]
    assert finding["unchecked"] and "did not report: 1" in finding["message"]


def test_each_gpu_is_tried_and_by_one_process_at_a_time(lab, venv):
    stand_in_torch(venv.folder, gpus=3)
    exclusive = (
        f"import os, time\nlock = {str(lab.home)!r} + '/' + device\n"
        "if device != 'cpu':\n    os.mkdir(lock), time.sleep(0.2), os.rmdir(lock)\nassert device != 'cuda:2'"
    )
    rows = [f"[exercises.use_{name}]\npackage = '{name}'\ncode = '''\n{exclusive}'''" for name in "ab"]
    venv.package("a"), venv.package("b")
    report = verified("a", "b", "--python", venv.python, "--config", write(lab.home / "s.toml", "\n".join(rows)))
    outcomes = {(row["device"], row["status"]) for row in report["exercises"]}
    assert outcomes == {("CPU", "ok"), ("Card", "ok"), ("Card (cuda:1)", "ok"), ("Card (cuda:2)", "failed")}


SHARED_GPU = (
    "Multiple Ranks are using the same GPU/Partition. Set NCCL_MULTI_RANK_GPU_ENABLE=1"  # NCCL 2.30.3 and later
)


@pytest.mark.parametrize(
    ("gpus", "refusal", "status", "words"),
    [(2, "", "ok", ""), (1, "", "skipped", "launches no kernel"), (2, SHARED_GPU, "skipped", "share one GPU")],
)
def test_an_nccl_collective_counts_only_between_several_gpus(venv, gpus, refusal, status, words):
    stand_in_torch(venv.folder, gpus), stand_in_nccl(venv.folder, refusal)
    report = verified("torch", "--python", venv.python, "--skip=torch:[!c]*", "--skip=con*", "--skip=compile*")
    assert {row["status"] for row in report["exercises"] if row["device"] != "CPU"} == {status}
    assert words in str(report["skipped"]) and not [found for found in report["findings"] if "unchecked" not in found]


def test_nccls_words_for_a_shared_gpu_are_explained():
    result = cli("explain", "-", stdin=f"gpu1:7:7 [0] init.cc:1 NCCL WARN {SHARED_GPU}\n")
    assert "error[job-environment]: two ranks use the same GPU" in result.stdout


def test_a_gpu_that_the_job_was_given_must_start(lab):
    site = ModuleSite(lab)
    stand_in_torch(site.extension("fastop/1", "fastop", NATIVE).parent.parent, gpus=0)
    site.module("fastop/1")
    arguments = ["--verify", "--config", settings_with(lab.home, twice=USES_TWICE)]
    report = site.report(*arguments, SLURM_JOB_GPUS="0")
    assert statuses(report) == {"fastop/1": "broken"}
    assert "torch cannot use it" in report["findings"][0]["message"]


def test_the_collective_across_ranks_can_be_skipped_by_its_name(lab, venv):
    venv.package("fastop")
    arguments = ["--python", venv.python, "--config", settings_with(lab.home, works="pass")]
    assert statuses_of(verified(*arguments, "--skip", "collective-across-ranks")) == {"works": "ok"}


@pytest.mark.real
def test_two_ranks_of_mpiexec_give_one_report(lab, venv):
    venv.package("fastop")
    config = settings_with(lab.home, even="import os\nassert os.environ['PMI_RANK'] == '0'")
    command = [sys.executable, "-m", "torchhooks", "verify", "--python", venv.python, "--config", config]
    mpiexec = provision.wheel("mpich") / "bin/mpiexec.hydra"
    report = json.loads(
        run(mpiexec, "-launcher", "fork", "-hosts", "127.0.0.1", "-n", "2", *command, "--format=json").stdout
    )
    assert [found["ranks"] for found in report["findings"]] == [[1]]


def test_ranks_on_several_nodes_find_the_first_without_scontrol(monkeypatch):
    monkeypatch.setenv("PATH", "")
    step = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NODELIST": "r[2-3]gpu[07,09-11],cpu1"}
    assert launch_in(step).leader == "r2gpu07"


def test_site_runs_each_modules_own_exercises(lab):
    site = ModuleSite(lab)
    for name, code in (("fastop/1", NATIVE), ("fastop/2", FOREIGN)):
        site.extension(name, "fastop", code)
        site.module(name)
    config = settings_with(lab.home, twice=USES_TWICE)
    assert set(statuses(site.report("--confirm", "--config", config)).values()) == {"ok"}
    report = site.report("--verify", "--config", config)
    assert statuses(report) == {"fastop/1": "ok", "fastop/2": "broken"} and report["rebuild"] == ["fastop/2"]
    assert [each["exercises"] for each in report["modules"]] == [1, 0]


@pytest.mark.real
def test_easybuild_stops_an_operator_that_the_node_cannot_run(tmp_path, standins):
    site = stocked_site(tmp_path, standins)

    def build(code, *options, top="", **more):
        write(tmp_path / "fastop/c.c", MODULE_SOURCE.format(name="_C", code=code))
        write(tmp_path / "fastop/fastop/__init__.py", "from . import _C")
        write(tmp_path / "fastop/setup.py", SETUP)
        site.add_source(tmp_path / "fastop")
        site.environment["TORCHHOOKS_CONFIG"] = str(settings_with(tmp_path, top, twice=USES_TWICE, **more))
        return site.eb(easyconfig(site, "PythonPackage", "fastop", sources=["fastop-1.0.tar.gz"]), "-f", *options)

    stopped = build(FOREIGN, HOOKS)
    assert_stopped(stopped, "crash")
    assert "SIGILL" in stopped.stdout and not site.module_file("fastop").exists()
    assert_built(build(FOREIGN, HOOKS, top="[checks]\nverify = false"))
    assert_built(build(NATIVE, HOOKS, odd="assert 1 == 2"))
    report = saved_report(site, "fastop")
    assert statuses_of(report) == {"twice": "ok", "odd": "failed"}
    assert [(each["severity"], each["code"]) for each in report["findings"]] == [("warning", "exercise-failed")]


def test_a_batch_script_with_several_tasks_is_one_process(lab, venv):
    venv.package("fastop")
    arguments = ["verify", "--python", venv.python, "--config", settings_with(lab.home, works="pass"), "--format=json"]
    result = run(sys.executable, "-m", "torchhooks", *arguments, SLURM_PROCID=0, SLURM_NTASKS=4, RANK=0, WORLD_SIZE=4)
    assert "ranks" not in json.loads(result.stdout) and result.returncode == 0
