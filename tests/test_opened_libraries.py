"""Libraries that are opened by name after the import, in stand-ins that really open them."""

import sys

import pytest

from lab import audit, defines, distribution, errors, only_error, rpath, run, runpath, uses, verdicts, write
from torchhooks import UsageError
from torchhooks.binary.loader.cpu import is_intel

CALL = "import ctypes, torch; assert not ctypes.CDLL(None).go()"
PARTS = ("graph", "ops", "cnn", "adv")


def opens(*names, function="go"):
    return (
        f"#include <dlfcn.h>\nint {function}(void) {{ return "
        + " || ".join(f'!dlopen("{name}", RTLD_NOW)' for name in names)
        + "; }\n"
    )


def cudnn9(lab, folder, release, tag=runpath, parts=(*PARTS, "heuristic")):
    """As the real one, it tries the full version first, and its graph part answers for the version."""
    major, minor, patch = release.split(".")
    versions = "".join(
        f"#define CUDNN_{name} {n}\n" for name, n in (("MAJOR", major), ("MINOR", minor), ("PATCHLEVEL", patch))
    )
    write(lab.home / folder / "include/cudnn_version.h", versions)
    finder = f"""#include <dlfcn.h>\n#include <stdio.h>
    static int ask(const char *name) {{
      const char *ends[] = {{"{release}", "{major}.{minor}", "{major}"}}; char full[99]; void *part = 0;
      for (int i = 0; i < 3 && !part; i++) sprintf(full, "%s.%s", name, ends[i]), part = dlopen(full, RTLD_NOW);
      return part ? ((int (*)(void))dlsym(part, "minor"))() : 0;
    }}\n"""
    for part in parts:
        engines = finder + 'int engines(void) { return ask("libcudnn_heuristic.so"); }\n' if part == "graph" else ""
        lab.library(
            f"{folder}/lib/libcudnn_{part}.so.9", f"{engines}int minor(void) {{ return {minor}; }}", runpath("$ORIGIN")
        )
    shows = "".join(f'printf("%d ", ask("libcudnn_{part}.so"));' for part in PARTS)
    shows += 'void *g = dlopen("libcudnn_graph.so.9", RTLD_NOW);'
    shows += 'printf("%d", g ? ((int (*)(void))dlsym(g, "engines"))() : 0);'
    return lab.library(f"{folder}/lib/libcudnn.so.9", f"{finder}void show(void) {{ {shows} }}", tag("$ORIGIN"))


def minors(front, **variables):
    return run(sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(front)!r}).show()", **variables).stdout


@pytest.mark.parametrize(
    ("ours", "tag", "theirs", "really", "severity"),
    [
        ("9.20.0", runpath, "9.13.0", "13 13 13 13 13", "error"),
        ("9.24.0", rpath, "9.13.0", "24 24 24 24 13", "error"),
        ("9.13.0", runpath, "9.24.0", "24 24 24 24 24", "warning"),
        ("9.13.0", runpath, "9.13.0", "13 13 13 13 13", None),
    ],
)
def test_cudnn_with_another_in_the_library_path(lab, ours, tag, theirs, really, severity):
    front, other = cudnn9(lab, "ours", ours, tag), cudnn9(lab, "theirs", theirs).parent
    assert minors(front, LD_LIBRARY_PATH=other) == really and audit(lab.home / "ours").findings == []
    report = audit(lab.home / "ours", {"LD_LIBRARY_PATH": other})
    assert verdicts(report) == ([(severity, "shadowed-library")] if severity else [])
    for finding in report.findings:
        assert ours in finding.summary and theirs in finding.summary and finding.fix.startswith(f"take {other} out")
        assert ("libcudnn_graph" in finding.message) == (tag is runpath)


def test_one_part_of_a_newer_cudnn_wins_by_its_full_name(lab):
    front, other = cudnn9(lab, "ours", "9.13.0", rpath), cudnn9(lab, "theirs", "9.24.0", parts=["ops"]).parent
    (other / "libcudnn_ops.so.9.13").symlink_to("libcudnn_ops.so.9")
    assert minors(front, LD_LIBRARY_PATH=other) == "13 24 13 13 13"
    only_error(audit(front, {"LD_LIBRARY_PATH": other}), "shadowed-library")


def test_cudnns_front_library_alone(lab):
    front = cudnn9(lab, "ours", "9.24.0", parts=[])
    assert minors(front) == "0 0 0 0 0"
    assert only_error(audit(lab.home / "ours"), "missing-library").message.count("lacks libcudnn_") == 4


def test_cudnn_8s_parts_lack_a_run_path(venv):
    infer = venv.lab.library("cudnn/lib/libcudnn_adv_infer.so.8", defines("f"))
    venv.lab.library("cudnn/lib/libcudnn_adv_train.so.8", uses("f"), infer)
    front = venv.lab.library("cudnn/lib/libcudnn.so.8", opens("libcudnn_adv_train.so.8"), runpath("$ORIGIN"))
    venv.torch(front, runpath(infer.parent))
    venv.assert_broken("missing-library", CALL)
    assert (
        venv.runs(CALL, LD_LIBRARY_PATH=infer.parent) and venv.codes(variables={"LD_LIBRARY_PATH": infer.parent}) == []
    )


@pytest.mark.parametrize("evidence", ["metadata", "run path"])
def test_an_older_cudnn_than_torch_was_built_with(venv, evidence):
    old, new = (cudnn9(venv.lab, release, release) for release in ("9.13.0", "9.24.0"))
    venv.torch(old, runpath(old.parent if evidence == "metadata" else new.parent))
    if evidence == "metadata":
        files = venv.folder.glob("torch/lib/*")
        distribution(
            venv.folder, "torch", "2.6.0", *files, requires=["nvidia-cudnn-cu13==9.24.0.43; os_name == 'posix'"]
        )
    code = "library-too-old" if evidence == "metadata" else "shadowed-library"
    finding = only_error(venv.audit(variables={"LD_LIBRARY_PATH": old.parent}), code)
    assert "built with cuDNN 9.24.0, and gets the older 9.13.0" in finding.summary
    unmet = [("warning", "missing-dependency")] * (evidence == "metadata")  # the wheel that it names is not installed
    assert verdicts(venv.audit(variables={"LD_LIBRARY_PATH": new.parent})) == unmet
    skipping = {"LD_LIBRARY_PATH": old.parent, "PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK": "1"}
    assert sorted(verdicts(venv.audit(variables=skipping))) == [("warning", code), *unmet]


def test_nvrtc_out_of_torchs_reach(venv):
    nvrtc = venv.lab.library("cuda/lib/libnvrtc.so.9")
    venv.torch(venv.library("torch/lib/libtorch_cuda.so", opens("libnvrtc.so.9")))
    assert not venv.runs(CALL) and venv.runs(CALL, LD_LIBRARY_PATH=nvrtc.parent)
    assert f"put {nvrtc.parent} first" in only_error(venv.audit(search=venv.lab.home / "cuda"), "missing-library").fix
    assert venv.audit(variables={"LD_LIBRARY_PATH": nvrtc.parent}).findings == []


@pytest.mark.parametrize(("beside", "severity"), [("13.0", "warning"), ("13.1", "error")])
def test_nvrtcs_builtins_must_be_of_its_minor_version(lab, beside, severity):
    lab.library("cuda/libnvrtc.so.13", opens("libnvrtc-builtins.so.13.0"))
    lab.library(f"cuda/libnvrtc-builtins.so.{beside}")
    assert verdicts(audit(lab.home / "cuda")) == [(severity, "missing-library")]
    assert audit(lab.home / "cuda", {"LD_LIBRARY_PATH": lab.home / "cuda"}).ok == (severity == "warning")


def test_a_name_that_the_file_does_not_hold_is_not_sought(lab):
    code = 'const char *message = "could not load libnvrtc.so.9";'
    assert audit(lab.library("libtorch_cuda.so", code)).findings == []


def test_mkls_kernels(lab):
    core = lab.library("mkl/libmkl_core.so.2", 'const char *kernels = "libmkl_def.so.2";')
    lab.library("mkl/libmkl_avx2.so.2")
    assert verdicts(audit(core)) == [("warning" if is_intel() else "error", "missing-library")]
    lab.library("mkl/libmkl_def.so.2", uses("from_the_core"))
    assert audit(core).findings == []


def test_nccls_plugins_are_optional(lab):
    nccl = lab.library("nccl/libnccl.so.2", "", runpath("$ORIGIN"))
    assert audit(nccl).findings == []
    lab.library("nccl/libnccl-net.so", "", lab.library("gone/libfabric9.so"))
    assert verdicts(audit(nccl)) == [("warning", "missing-library")]


def test_a_sites_own_row(lab):
    library = lab.library("libsolver.so.1", opens("libsolver_mpi.so"))
    row = '[opens.solver]\nlibrary = "libsolver.so.*"\nnames = ["libsolver_*.so"]\n'
    assert audit(library).ok
    assert (
        "libsolver_mpi.so"
        in only_error(audit(library, config=write(lab.home / "s.toml", row)), "missing-library").summary
    )
    for flaw, said in (('need = "requried"', "did you mean"), ('tries = ["{x}"]', "their fields")):
        with pytest.raises(UsageError, match=said):
            audit(library, config=write(lab.home / "s.toml", row + flaw))


def test_an_extension_for_a_gpu_torch_on_a_cpu_torch(venv):
    venv.module("p/m", "", venv.torch(), venv.gone("libtorch_cuda.so"), venv.gone("libcudart.so.12"))
    venv.package("p", "import torch\nfrom . import m")
    venv.assert_broken("abi-mismatch")
    assert "with CUDA, and this torch was built for the CPU" in errors(venv.audit())[0].summary
    write(venv.folder / "torch/version.py", "cuda = '12.4'")
    assert set(venv.codes()) == {"missing-library"}
