"""The doctor, in real shells: a venv, ~/.local and modules that Lmod has loaded. Each fix is followed."""

import json
import re
import sys

import pytest

from lab import cli, defines, distribution, run, runpath, uses, write
from module_site import ModuleSite, lmod
from python_site import SUFFIX, constructor


@pytest.fixture
def shell(lab, venv):
    return Shell(lab, venv)


class Shell:
    def __init__(self, lab, venv):
        self.home, self.venv = lab.home / "home", venv
        self.user_site = self.home / ".local" / venv.folder.relative_to(venv.prefix)
        self.home.mkdir()
        settings = venv.prefix / "pyvenv.cfg"  # without this, a venv ignores ~/.local
        settings.write_text(settings.read_text().replace("site-packages = false", "site-packages = true"))
        self.variables = {"HOME": self.home, "PYTHONNOUSERSITE": ""}

    def doctor(self, *arguments, **variables):
        return cli("doctor", *arguments, "--python", self.venv.python, cwd=self.home, **{**self.variables, **variables})

    def report(self, *names, **variables):
        result = self.doctor(*names, "--format", "json", **variables)
        report = json.loads(result.stdout)
        assert result.returncode == (
            report["unchecked"] > 0 or any(each["works"] is False for each in report["imports"])
        )
        return report

    def works_after(self, command, name):
        script = f"{command} && {self.venv.python} -c 'import {name}'"
        return run("bash", "-c", script, cwd=self.home, **self.variables).returncode == 0


def pasted(finding):
    return re.search(r"`(.+?)`", finding["fix"])[1]


def test_a_healthy_import_and_its_whereabouts(shell, venv):
    venv.torch()
    distribution(venv.folder, "p", "1.2", venv.package("p", "import torch"), requires=["q>2; python_version<'3'"])
    distribution(venv.folder, "q", "1")
    result = shell.doctor("p")
    assert result.returncode == 0 and "[" not in result.stdout
    assert f"p 1.2: {venv.folder}/p, from the venv {venv.prefix}" in result.stdout and "torch: /" in result.stdout


def test_a_copy_in_the_user_site_that_hides_a_working_one(lab, shell, venv):
    write(lab.home / "system/p/__init__.py", "")
    write(venv.folder / "sitecustomize.py", f"import sys; sys.path.append('{lab.home}/system')")
    source = write(shell.user_site / "p/__init__.py", "from . import _C")
    module = lab.module(shell.user_site / f"p/_C{SUFFIX}", uses("f"), venv.gone())
    distribution(shell.user_site, "p", "1", source, module, requires=["q==1"])
    distribution(venv.folder, "q", "2")
    cause, pin = shell.report("p")["findings"]
    assert (cause["code"], cause["remedy"]["kind"]) == ("missing-library", "ignore-user-site")
    assert "pip uninstall p`" in cause["fix"] and "works with PYTHONNOUSERSITE" in cause["message"]
    assert pin["code"] == "version-conflict" and "p 1 needs q==1, and gets q 2" in pin["message"]
    assert (cause["severity"], pin["severity"]) == ("error", "warning")
    assert not shell.works_after("true", "p") and shell.works_after(pasted(cause), "p")


def test_a_broken_pin_is_only_a_warning_where_the_import_works(shell, venv):
    distribution(venv.folder, "p", "1", venv.package("p"), requires=["q", "torch==2.1.2"])
    distribution(venv.folder, "q", "1", requires=["r<2"])
    distribution(venv.folder, "r", "2")
    distribution(venv.folder, "torch", "2.1.2a0+git1234")
    (pin,) = shell.report("p")["findings"]
    assert pin["severity"] == "warning" and "q 1 needs r<2" in pin["message"]


def test_the_module_that_puts_a_library_first_is_named_whatever_its_layout(lab, shell, venv):
    good = lab.library("good/libdep.so", defines("f"))
    lab.library("odd/place/libdep.so")
    helper = lab.library("odd/place/libhelper.so")
    venv.package("p", "import ctypes; ctypes.CDLL('libhelper.so'); from . import _C")
    venv.module("p/_C", uses("f"), good, runpath(good.parent))
    write(lab.home / "modules/old/1.lua", f'prepend_path("LD_LIBRARY_PATH", "{helper.parent}")')
    write(lab.home / "modules/other/1.lua", 'setenv("OTHER", "/opt")')
    doctor = f"{sys.executable} -m torchhooks doctor p --python {venv.python}"
    script = f'eval "$($LMOD_CMD bash load other old)"; {doctor}'
    said = run("bash", "-c", script, MODULEPATH=lab.home / "modules", **lmod(), **shell.variables).stdout
    assert "error[shadowed-library]" in said and "unload old/1" in said
    assert f"libhelper.so: {helper.parent}, from the module old/1" in said


def test_only_the_site_can_rebuild_its_module(lab, shell):
    folder = lab.home / "apps/p/1/lib/python3/site-packages"
    lab.module(folder / f"p{SUFFIX}", uses("ncclSend"))
    (finding,) = shell.report("p", PYTHONPATH=folder, LOADEDMODULES="p/1")["findings"]
    assert finding["remedy"] == {"kind": "ask-site", "installation": "p/1"}


def test_a_file_in_the_working_folder_that_hides_a_module(shell, venv):
    venv.package("p", "from colorsys import rgb_to_hls")
    write(shell.home / "colorsys.py", "")
    result = run(f"{sys.prefix}/bin/torchhooks", "doctor", "p", "--python", venv.python, cwd=shell.home)
    assert result.returncode == 1 and f"fix     leave {shell.home}" in result.stdout


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("from . import crashes", "crash"),
        ("import absent", "missing-dependency"),
        ("from json import gone", "version-conflict"),
        ("raise ValueError('odd')", "import-failure"),
        ("import os; os.kill(os.getpid(), 4)", "crash"),
        ("import ctypes; ctypes.CDLL('libnvcuvid.so.1')", "missing-library"),
        ("import time; time.sleep(99)", "not-audited"),
    ],
)
def test_kinds_of_failure(lab, shell, venv, source, code):
    venv.package("p", source)
    venv.module("p/crashes", constructor("raise(SIGSEGV)"))
    settings = write(lab.home / "settings.toml", "trial_seconds = 3")
    assert [each["code"] for each in shell.report("p", "--config", settings)["findings"]] == [code]


def test_a_package_that_is_installed_for_another_python(shell):
    write(shell.home / ".local/lib/python3.2/site-packages/p/__init__.py", "")
    assert "use Python 3.2" in shell.report("p")["findings"][0]["fix"]


def test_without_arguments_it_tries_torch_and_what_links_it(shell, venv):
    c10 = venv.torch()
    for name, code in (("good", ""), ("bad", uses("_ZN3c104goneEv"))):
        venv.package(name, "from . import _C")
        venv.module(f"{name}/_C", code, c10)
    venv.package("unrelated", "raise ValueError")
    report = shell.report()
    assert {each["name"]: each["works"] for each in report["imports"]} == {"torch": True, "bad": False, "good": True}
    assert [each["code"] for each in report["findings"]] == ["abi-mismatch"]


def test_nothing_secret_is_printed(shell, venv):
    told = "os.environ['MY_TOKEN'], 'https://me:hunter22@example.org', 'hf_' + 'a' * 30, 'password=swordfish'"
    venv.package("p", f"import os; raise ValueError({told})")
    for form in ("text", "json"):
        said = shell.doctor("p", "--format", form, MY_TOKEN="open-sesame", UNRELATED="private").stdout
        assert "ValueError" in said and not re.search("sesame|hunter|aaaa|swordfish|private", said)


def test_a_python_that_cannot_start_and_bad_input(lab):
    python = lab.program("python", "", lab.library("gone/libpython3.so"))
    result = cli("doctor", "--python", python)
    assert result.returncode == 1 and "libpython3.so is not found" in result.stdout
    for arguments, said in ((["torch-scatter"], "torch_scatter"), (["--python", "/nowhere"], "cannot run")):
        result = cli("doctor", *arguments)
        assert result.returncode == 2 and said in result.stderr


def test_an_import_runs_in_the_users_directory_with_their_caches(shell, venv):
    write(shell.home / "settings.ini", "")
    venv.package("p", "import os\nopen('settings.ini').close()\nassert os.environ['TORCH_EXTENSIONS_DIR'] == '/mine'")
    assert shell.report("p", TORCH_EXTENSIONS_DIR="/mine")["findings"] == []


def test_an_import_that_runs_out_of_time_can_remove_its_lock(shell, venv):
    venv.package("p", "import os, time\ntry:\n    open('lock', 'w'); time.sleep(99)\nfinally:\n    os.remove('lock')")
    report = shell.report("p", TORCHHOOKS_CONFIG=write(shell.home / "s.toml", "trial_seconds = 1"))
    assert report["unchecked"] == 1 and not (shell.home / "lock").exists()


def test_a_compiled_part_whose_failure_the_package_swallows(shell, venv):
    venv.module("fast_ops", uses("f"), venv.gone())
    venv.package("p", "try:\n    import fast_ops\nexcept ImportError:\n    fast_ops = None")
    (finding,) = shell.report("p")["findings"]
    assert finding["severity"] == "warning" and "libgone.so" in finding["message"] and "goes on" in finding["message"]


@pytest.mark.parametrize("autoswap", ["no", "yes"])
@pytest.mark.real
def test_a_swapped_module_is_put_back(lab, autoswap):
    site = ModuleSite(lab)
    for name, symbol in (("PyTorch/1", "f"), ("PyTorch/2", "g")):
        library = site.library(name, "libcore.so", defines(symbol))
        site.module(name)
    site.extension("ext/1", "ext", uses("f"), library)
    site.module("ext/1", text='if not isloaded("PyTorch/1") then\nload("PyTorch/1")\nend')
    start = 'module() { eval "$($LMOD_CMD bash "$@")"; }; module load ext/1; module swap PyTorch/1 PyTorch/2; '
    variables = {**site.variables, "LMOD_DISABLE_SAME_NAME_AUTOSWAP": autoswap}
    report = json.loads(run("bash", "-c", f"{start}python -m torchhooks doctor ext --format json", **variables).stdout)
    (finding,) = report["findings"]
    assert "site" not in finding["fix"]
    assert run("bash", "-c", f"{start}{pasted(finding)}; python -c 'import ext'", **variables).returncode == 0
