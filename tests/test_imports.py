"""What a package's source says about its modules. The real import decides, for the plain audit and the trial alike."""

import os

import pytest

from lab import defines, distribution, only_error, runpath, uses, verdicts, write
from python_site import OPENS, SUFFIX
from torchhooks.host.python.interpreter import ask_interpreter

GUARD = "try:\n    {}\nexcept ImportError:\n    pass"


@pytest.mark.parametrize(
    "source",
    [
        GUARD.format("from . import fast"),
        GUARD.format("import p.fast").replace("ImportError", "(KeyError, OSError, Exception)"),
        GUARD.format("from .wrapper import *"),
        "def load():\n    from . import fast\n" + GUARD.format("load()"),
        "from contextlib import *\ndef tried(): return suppress(ImportError)\nwith tried():\n    from . import fast",
        "ERRORS = (ImportError,)\n" + GUARD.format("from . import fast").replace("ImportError", "ERRORS"),
        "import importlib\nfor name in ['fast']:\n    try: importlib.import_module('p.' + name)\n    except: pass",
    ],
)
def test_a_guarded_module_is_a_warning_that_names_its_import(venv, source):
    venv.module("p/fast", uses("f"), venv.gone())
    venv.package("p", source)
    write(venv.folder / "p/wrapper.py", "from . import fast" * ("wrapper" in source))
    venv.assert_works()
    assert "fails import p.fast" in venv.audit().findings[0].message


@pytest.mark.parametrize(
    "source",
    [
        GUARD.format("from . import fast").replace("pass", "raise RuntimeError('no')"),
        GUARD.format("from . import fast").replace("pass", "if id:\n        raise KeyError\n    else:\n        raise"),
        GUARD.format("from . import fast").replace("pass", "import sys; sys.exit(1)"),
        GUARD.format("from . import fast").replace("ImportError", "ModuleNotFoundError"),
        GUARD.format("from . import fast") + "\nfrom .fast import *",
    ],
)
def test_a_guard_that_lets_the_failure_out_is_none(venv, source):
    venv.module("p/fast", uses("f"), venv.gone())
    venv.package("p", source)
    venv.assert_broken("missing-library")


@pytest.mark.parametrize(
    ("source", "is_reached"),
    [
        ("", False),
        ("import typing\nif typing.TYPE_CHECKING:\n    from . import mpi", False),
        ("import sys\nif sys.platform == 'win32':\n    from . import mpi", False),
        ("def later():\n    from . import mpi", False),
        ("from .sub.deep import x", True),
        ("if __package__ or '.' in __name__:\n    from . import mpi\nelse:\n    import mpi", True),
    ],
)
def test_a_wheels_module_whose_dependency_is_nowhere_counts_only_if_the_import_reaches_it(venv, source, is_reached):
    distribution(venv.folder, "p", "1", venv.module("p/mpi", uses("f"), venv.gone()), venv.package("p", source))
    venv.module("p/core"), venv.package("p", f"from . import core\n{source}")
    write(venv.folder / "p/sub/deep.py", "from ..mpi import x")
    venv.assert_broken("missing-library") if is_reached else venv.assert_works()


def test_an_import_that_the_source_does_not_make_certain_is_left_to_the_trial(venv):
    source = venv.package("p", "def start():\n    from . import mpi\nstart()")
    distribution(venv.folder, "p", "1", venv.module("p/mpi", uses("f"), venv.gone()), source)
    assert not venv.runs() and verdicts(venv.audit()) == [("warning", "missing-library")]
    assert venv.codes(confirm=True) == ["missing-library"]


def test_the_same_module_built_from_source_is_an_error(venv):
    venv.module("p/mpi", uses("f"), venv.gone())
    venv.package("p")
    venv.assert_broken("missing-library", "import p.mpi")


def alternatives(venv, present):
    c10, home = venv.torch(), venv.lab.home
    for major in "456":
        needed = venv.lab.library(f"av{major}/libav.so.{major}", defines("f"))
        core = venv.library(f"p/libcore{major}.so", uses("f"), needed, c10, runpath(home / f"av{present}"))
        venv.library(f"p/libops{major}.so", "", core, c10)
    source = """import torch
for n in 4, 5, 6:
    try:
        ctypes.CDLL(f"{here}/libcore{n}.so"), ctypes.CDLL(f"{here}/libops{n}.so")
        break
    except OSError:
        pass
else:
    raise RuntimeError"""
    venv.package("p", OPENS + source)


def test_one_of_a_set_of_alternatives_is_enough(venv):
    alternatives(venv, present=5)
    venv.assert_works()
    assert venv.audit().findings == [] and "set of alternatives" in venv.audit().notes[0]


def test_a_set_of_which_none_loads_is_one_finding(venv):
    alternatives(venv, present=None)
    venv.assert_broken("missing-library")
    assert all(f"libav.so.{major}" in venv.audit().findings[0].message for major in "456")


def test_numbered_parts_are_no_alternatives(venv):
    venv.module("p/part1")
    venv.module("p/part2", uses("f"), venv.gone())
    venv.package("p")
    venv.assert_broken("missing-library", "import p.part2")


@pytest.mark.parametrize("linked", [True, False])
def test_a_preload_from_the_prefix(venv, linked):
    library = venv.lab.library(venv.prefix / "lib/libmpi.so.12", defines("f"))
    venv.module("p/m", uses("f"), *[library] * linked)
    venv.package("p", OPENS + "ctypes.CDLL(sys.prefix + '/lib/libmpi.so.12', ctypes.RTLD_GLOBAL)\nfrom . import m")
    venv.assert_works()


def test_words_are_no_preload(venv):
    venv.module("p/m", uses("f"), venv.library("p/lib/libzq.so", defines("f")))
    venv.package("p", "'CDLL(\"libzq.so\")'\n# dlopen zq\ndef reset():\n    global ready\nfrom . import m")
    venv.assert_broken("missing-library")


@pytest.mark.parametrize("before", ["", "import torch\n", "import q\n"])
def test_torchs_older_copy_shadows_only_where_torch_is_imported(venv, before):
    venv.torch(venv.library("torch/lib/libblas9.so.1"))
    venv.module("p/m", uses("f"), venv.library("p/libblas9.so.1", defines("f")), runpath("$ORIGIN"))
    venv.package("p", before + "from . import m")
    venv.package("q", "from torch import version")
    venv.assert_broken("shadowed-library") if before else venv.assert_works()


@pytest.mark.parametrize("before", ["", "import torch\n"])
def test_torchs_copy_serves_only_where_torch_is_imported(venv, before):
    library = venv.library("torch/lib/libblas9.so.1", defines("f"))
    venv.torch(library)
    venv.module("p/m", uses("f"), library)
    venv.package("p", before + "from . import m")
    venv.assert_works() if before else venv.assert_broken("missing-library")


@pytest.mark.parametrize("size", [0, 3, 3000])
def test_a_module_that_is_cut_short_is_an_error(venv, size):
    os.truncate(venv.module("p/m"), size)
    venv.package("p", "from . import m")
    venv.assert_broken("unreadable-file")
    venv.package("p")
    assert verdicts(venv.audit()) == [("error", "unreadable-file")]


def test_a_module_that_is_only_built_for_another_python(venv):
    venv.module("p/m", "", venv.gone("libpython3.6m.so"), suffix=".cpython-36m-x86_64-linux-gnu.so")
    venv.package("p", "from . import m")
    assert not venv.runs() and "abi-mismatch" in venv.codes()
    other = venv.module("p/m", suffix=".cpython-36m-x86_64-linux-gnu.so")
    venv.assert_broken("abi-mismatch")
    assert "built for Python 3.6" in only_error(venv.audit(), "abi-mismatch").summary
    venv.module("p/m", "", venv.gone("libpython3.6m.so"), suffix=other.name[1:])
    venv.module("p/m", suffix=SUFFIX)
    venv.assert_works()


def test_source_that_this_python_cannot_parse_is_no_evidence(venv):
    venv.module("p/m", uses("f"), venv.gone())
    venv.package("p", "try:\n    from . import m\nexcept ImportError, error:\n    print 1\0" + "(" * 9999)
    assert [each.severity for each in venv.audit().findings] == ["warning"]


def test_the_plain_audit_runs_no_start_up_code_and_still_knows_the_path(venv):
    home = venv.lab.home
    mark = f"open({str(home / 'ran')!r}, 'w')"
    for name in ("listed", "added", "stated", f"prefix/{venv.folder.relative_to(venv.prefix)}"):
        write(home / name / "sitecustomize.py", mark)
    write(home / "stated/site.py", mark)
    write(venv.folder / "x.pth", f"import os; {mark}\n{home}/listed\nimport site; site.addsitedir('{home}/added')\n")
    variables = {"PYTHONPATH": str(home / "stated"), "EBPYTHONPREFIXES": str(home / "prefix")}
    venv.module("m")
    assert venv.audit(variables=variables).ok and not (home / "ran").exists()
    ours = [
        path[len(str(home)) + 1 :].split("/")[0]
        for path in ask_interpreter(str(venv.python), variables).path
        if str(home) in path
    ]
    assert ours == ["stated", "prefix", "venv", "listed", "added"]


# The shape of _load_global_deps() in three generations of torch.
TORCH = (
    OPENS
    + """import glob
def load(folder, name):
    ctypes.CDLL(glob.glob(f"{{here}}/../nvidia/{{folder}}/lib/{{name}}")[0])
def _preload_cuda_deps(folder=None, name=None):
    load(folder, name) if folder else ctypes.CDLL(os.path.join(here + "/../nvidia", "cublas", "lib", "libcublas.so.11"))
def _load_global_deps():
    path = here + "/lib/libtorch_global_deps.so"
    try:
        ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        {success}
    except OSError:
        {failure}
        ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
_load_global_deps()
"""
)
EACH_WHEEL = 'for each in {"cublas": "libcublas.so.*", "nccl": "libnccl.so.*"}.items(): _preload_cuda_deps(*each)'


@pytest.mark.parametrize(
    ("failure", "has_nccl", "works"),
    [("_preload_cuda_deps()", False, True), (EACH_WHEEL, True, True), (EACH_WHEEL, False, False)],
)
def test_torch_falls_back_to_nvidias_wheels_as_its_release_does(venv, failure, has_nccl, works):
    source = TORCH.format(success="", failure=failure)
    if failure == EACH_WHEEL:
        source = source.replace(
            'if folder else ctypes.CDLL(os.path.join(here + "/../nvidia", "cublas", "lib", "libcublas.so.11"))', ""
        )
    venv.torch(venv.library("nvidia/cublas/lib/libcublas.so.11"), source=source)
    if has_nccl:
        venv.library("nvidia/nccl/lib/libnccl.so.2")
    venv.package("p", "import torch")
    venv.assert_works() if works else venv.assert_broken("missing-library")


def test_torch_preloads_nvjitlink_after_a_load_that_worked(venv):
    success = 'if "libc.so" in open("/proc/self/maps").read(): _preload_cuda_deps("nvjitlink", "libnvJitLink.so.*")'
    c10 = venv.torch(source=TORCH.format(success=success, failure="pass"))
    wheel = venv.library("nvidia/nvjitlink/lib/libnvJitLink.so.12", defines("f"))
    venv.module("p/m", uses("f"), wheel, c10, runpath(venv.lab.library("old/libnvJitLink.so.12").parent))
    venv.package("p", "import torch\nfrom . import m")
    venv.assert_works()


def test_another_torchs_library_is_never_offered_in_place_of_this_ones(lab, venv):
    venv.torch()
    other = lab.library("other/libc10.so", defines("_ZN3c104goneEv"))
    venv.package("p", "import torch; from . import _C")
    venv.module("p/_C", uses("_ZN3c104goneEv"), other, runpath(other.parent))
    venv.assert_broken("abi-mismatch")


def test_a_bundled_library_that_a_loose_module_opens_under_a_guard(lab, venv):
    dep = lab.library("dep/libdep.so", defines("f", "g"), versions="V1 { f; g; };")
    library = venv.library("_p_data/libsound_x86.so", uses("f"), dep, runpath(dep.parent))
    lab.library("dep/libdep.so", defines("g"), versions="V1 { g; };")
    opens = (
        f"import ctypes\ntry: ctypes.CDLL({str(library.parent)!r} + '/' + 'libsound_' + 'x86.so')\nexcept OSError: pass"
    )
    distribution(venv.folder, "p", "1", write(venv.folder / "p.py", opens), library)
    venv.assert_works()
