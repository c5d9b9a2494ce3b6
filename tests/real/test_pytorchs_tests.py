"""EasyBuild's own PyTorch easyblock, on a miniature torch whose run_test.py acts as the real one does."""

import re

import pytest

from counting_site import CountingSite
from easybuild_site import assert_built, easyconfig
from following import append
from lab import write

SUITES = ["test_nn", "test_nnapi", "test_ops", "test_torch"]
SETUP = """import setuptools
module = setuptools.Extension("torch._C", ["late.c"])
setuptools.setup(name="torch", version="2.6.0", packages=["torch"], ext_modules=[module])
"""
MODULE = """#include <Python.h>
static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "_C"}};
PyObject *PyInit__C(void) {{ {} return PyModuleDef_Init(&module); }}
"""
RUN_TEST = f"""import argparse, subprocess, sys
parser = argparse.ArgumentParser()
parser.add_argument("-i", "--include", nargs="+", default={SUITES})
parser.add_argument("-x", "--exclude", nargs="+", default=[])
parser.add_argument("--continue-through-error", action="store_true")
options, status = parser.parse_args(), 0
for suite in options.include:
    if not suite.startswith(tuple(options.exclude)):
        print(f"Running {{suite}} 1/1 ... [now]", file=sys.stderr, flush=True)
        if subprocess.call([sys.executable, f"{{suite}}.py"]):
            print(f"{{suite}} 1/1 failed!", file=sys.stderr, flush=True)
            status = 1
sys.exit(status)
"""
SUITE = """# {name}
import os, unittest, torch
print("{name}", file=open("{home}/ran", "a"), flush=True)
if os.path.exists("{home}/kill-{name}"):
    os.remove("{home}/kill-{name}")
    os.system("pkill -KILL -s 0")
class Test(unittest.TestCase):
    def test_it(self):
        self.assertFalse(os.path.exists("{home}/fail-{name}"))
unittest.main()
"""


class MiniatureTorch(CountingSite):
    def torch(self, start="", init="from . import _C", **parameters):
        home, source = self.project.home, self.project.source
        self.site.add_module("BLIS", "1", home / "no-blis")
        files = {"setup.py": SETUP, "late.c": MODULE.format(start), "torch/__init__.py": f"# torch\n{init}\n"}
        files.update({f"test/{name}.py": SUITE.format(name=name, home=home) for name in SUITES})
        for name, text in {**files, "test/run_test.py": RUN_TEST}.items():
            write(source / name, text)
        self.site.add_source(source, "pytorch-2.6.0")
        defaults = {
            "sources": ["pytorch-2.6.0.tar.gz"],
            "dependencies": [("Python", "3"), ("BLIS", "1"), *parameters.pop("more", ())],
            "builddependencies": [("Counter", "1")],
            "runtest": "cd test && %(python)s run_test.py --continue-through-error %(excluded_tests)s",
            "max_failed_tests": 0,
            "sanity_pip_check": False,
        }
        return easyconfig(self.site, "EB_PyTorch", "PyTorch", "2.6.0", **{**defaults, **parameters})

    def suites_run(self):
        log = self.project.home / "ran"
        names = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return names


@pytest.fixture
def eb(lab):
    site = MiniatureTorch(lab.home)
    site.site.module_file("PyTorch", "2.6.0").unlink()
    return site


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"start": "int absent(void); absent();"}, "undefined-symbol"),
        ({"start": "abort();"}, "crash"),
        ({"init": "from . import _C, never_built"}, "missing-dependency"),
    ],
)
def test_a_torch_that_cannot_be_imported_never_reaches_its_tests(eb, fault, code):
    result, _ = eb.eb(eb.torch(**fault))
    assert result.returncode != 0 and f"error[{code}]" in result.stdout and eb.suites_run() == [], result.stdout


def test_only_the_suites_that_failed_run_again_though_one_that_passed_is_their_prefix(eb):
    recipe, failing = eb.torch(), write(eb.project.home / "fail-test_nnapi", "")
    failed, _ = eb.eb(recipe)
    assert failed.returncode != 0 and eb.suites_run() == SUITES
    failed, compiled = eb.resume(failed)
    assert (failed.returncode != 0, compiled, eb.suites_run()) == (True, [], ["test_nnapi"]), failed.stdout
    append(recipe, f"patches = {[eb.patch('ops.patch', 'test/test_ops.py', '# test_ops', '# mended')]}")
    failed, _ = eb.resume(failed)
    assert (failed.returncode != 0, eb.suites_run()) == (True, ["test_nnapi", "test_ops"])
    append(recipe, f"patches += {[eb.patch('torch.patch', 'torch/__init__.py', '# torch', '# other')]}")
    failing.unlink()
    assert_built(eb.resume(failed)[0])
    assert eb.suites_run() == SUITES


def test_after_sigkill_the_suites_that_never_ended_run(eb):
    write(eb.project.home / "kill-test_ops", "")
    killed, _ = eb.shell("setsid", "-w", eb.site.eb_python, "-m", "easybuild.main", eb.hooks, eb.torch())
    assert eb.suites_run() == SUITES[:3]
    assert_built(eb.shell("sh", "-c", re.findall("go on with: (.*)", killed.stdout)[0])[0])
    assert eb.suites_run() == SUITES[2:]
