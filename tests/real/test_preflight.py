"""Preflight, `eb -x` and the real run agree, for each cure and each refusal that can be foreseen."""

import json
import re

import pytest

import provision
from cmake_project import ops
from easybuild_site import HOOKS, RE2, RELEASES, WITH_CUDA, add_cmake_source, add_probe, easyconfig, stocked_site
from lab import defines, uses, write
from reports import validated
from small_site import EXAMPLES
from test_patches import SETUP

GPUS = "--cuda-compute-capabilities=7.0,8.0"


@pytest.fixture
def site(request, lab, standins):
    site = stocked_site(lab.home / "site", standins, getattr(request, "param", "5.4"))
    site.add_module("CUDA", "11.7.0", provision.wheel("nvidia-cuda-cuobjdump") / "nvidia/cu13")
    return site


def preflight(site, *arguments, status):
    result = site.torchhooks("preflight", "--format", "json", "--", *arguments)
    assert result.returncode == status and "Traceback" not in result.stderr, result.stdout + result.stderr
    return validated(json.loads(result.stdout))


def bundle(site, extensions, dependencies=WITH_CUDA, **parameters):
    return easyconfig(site, "PythonBundle", "b", dependencies=dependencies, exts_list=extensions, **parameters)


def variables(site, lab):
    add_probe(site, "planned", "kernel.cu"), add_probe(site, "own", "kernel.cu"), add_probe(site, "pure")
    own = {"preinstallopts": "TORCH_CUDA_ARCH_LIST='%(cuda_cc_semicolon_sep)s' "}
    return [
        bundle(
            site,
            [("planned", "1.0", {"preinstallopts": ""}), ("own", "1.0"), ("pure", "1.0")],
            exts_default_options=own,
        ),
        GPUS,
    ]


def patches(site, lab):
    """The recipe's own patch does the work of one of ours."""
    source = write(lab.home / "torchtext/setup.py", SETUP).parent
    write(source / "CMakeLists.txt", "\nadd_subdirectory(third_party)\n"), write(source / "torchtext.py", "")
    site.add_source(source, "torchtext-0.14.1")
    hunk = "--- a/CMakeLists.txt\n+++ b/CMakeLists.txt\n@@ -1,2 +1 @@\n \n-add_subdirectory(third_party)\n"
    write(site.home / "sources/own.patch", hunk)
    libraries = [(name, "1.0") for name in ("RE2", "SentencePiece", "double-conversion", "utf8proc")]
    for name, _ in libraries[2:]:
        site.add_module(name, "1.0", lab.home / "none")
    return [bundle(site, [("torchtext", "0.14.1", {"patches": ["own.patch"]})], [*WITH_CUDA[:2], *libraries])]


def cmake_targets(site, lab):
    sources, settings = add_cmake_source(site, "b", ops("re2")), {"cxx_standard": 20}
    return [easyconfig(site, "CMakeMake", "b", sources=sources, builddependencies=RE2, local_torchhooks=settings)]


def add_kernels(site, lab):
    """A real CUDA extension, over a real torch and nvcc."""
    site.add_source(EXAMPLES / "cudaop")
    site.add_module("Python", "3", provision.cuda_torch())
    site.add_module("CUDA", "11.7.0", provision.cuda_toolkit())
    site.environment["TORCHHOOKS_CONFIG"] = str(write(lab.home / "site.toml", "checks.dependencies = false"))


def a_dropped_gpu(site, lab):
    add_kernels(site, lab)
    site.add_module("Indirect", "1.0", lab.home / "none", 'depends_on("PyTorch/2.6.0")', 'depends_on("CUDA/11.7.0")')
    return [bundle(site, [("cudaop", "1.0")], [("Python", "3"), ("Indirect", "1.0")]), GPUS]


def a_list_that_torch_rejects(site, lab):
    add_kernels(site, lab)
    own = {"preinstallopts": "export TORCH_CUDA_ARCH_LIST=80 && "}
    return [bundle(site, [("cudaop", "1.0")], exts_default_options=own), "--cuda-compute-capabilities=8.0"]


def another_cuda_than_torchs(site, lab):
    add_kernels(site, lab)
    site.add_module("CUDA", "11.7.0", provision.older_cuda_toolkit())
    return [bundle(site, [("cudaop", "1.0")]), GPUS]


def a_broken_dependency(site, lab):
    add_probe(site, "pure")
    gone = lab.library("gone/libgone.so", defines("gone"))
    module = lab.module("broken/lib/python3.11/site-packages/broken.so", uses("gone"), gone)
    site.add_module("Broken", "1.0", lab.home / "broken", f'prepend_path("PYTHONPATH", "{module.parent}")')
    return [bundle(site, [("pure", "1.0")], [*WITH_CUDA[:2], ("Broken", "1.0")])]


CASES = [
    (variables, [], "set TORCH_CUDA_ARCH_LIST=7.0;8.0+PTX"),
    (patches, [], "apply torchtext-0.14-0.18_no-git-submodules.patch"),
    (cmake_targets, [], "compile every CMake target as C++20 or later"),
    (a_dropped_gpu, ["cuda-arch"], None),
    (a_list_that_torch_rejects, ["cuda-arch"], None),
    (another_cuda_than_torchs, ["cuda-version"], None),
    (a_broken_dependency, [], None),  # the package does not import it
]


def as_foreseen(change):
    change = re.sub(r"applied (\S+) \(sha256.*", r"apply \1", change)
    return change.replace("every target is compiled", "compile every CMake target")


@pytest.mark.parametrize(
    ("site", "case", "codes", "change"),
    [("5.4", *each) for each in CASES] + [("4.9", *CASES[index]) for index in (0, 1, 4)],
    indirect=["site"],
)
def test_all_three_agree(site, lab, case, codes, change):
    arguments = case(site, lab)
    report = preflight(site, *arguments, status=bool(codes))
    text, dry = site.torchhooks("preflight", "--", *arguments).stdout, site.eb(*arguments, HOOKS, "-x").stdout
    assert f"torchhooks: {text.partition(chr(10) * 2)[0]}\n" in dry and not list(site.home.glob("software/b/*"))

    real = site.eb(*arguments, HOOKS)
    assert re.findall(r"== torchhooks: error\[(\S+)\]", real.stdout) == codes and bool(real.returncode) == bool(codes)
    assert [each["code"] for each in report["findings"] if each["severity"] == "error"] == codes
    if change:
        (package,) = report["packages"]
        foreseen = {f"{each['name']}: {told}" for each in package["sources"] for told in each["changes"]}
        done = json.loads(next(site.home.glob("software/b/1.0/easybuild/torchhooks-report.json")).read_text())
        by_cmake = {each for each in done["changes"] if "bare link name" in each}
        assert foreseen == set(map(as_foreseen, set(done["changes"]) - by_cmake))
        assert any(each.endswith(change) for each in foreseen)
        assert bool(by_cmake) == ("links re2 by a bare name" in text)


def stack(site):
    """Nothing of it is installed or downloaded, and the last package has torch only indirectly."""
    for name, version, dependencies in (
        ("CUDA", "13.0.0", []),
        ("PyTorch", "2.9.0", [("CUDA", "13.0.0")]),
        ("middle", "1.0", [("PyTorch", "2.9.0")]),
        ("aside", "1.0", []),
    ):
        recipe = easyconfig(site, "Bundle", name, version, dependencies=dependencies)
        recipe.rename(site.home / f"sources/{name}-{version}.eb")
    return bundle(site, [("torchvision", "0.24.0"), ("unheard", "1.0")], [("middle", "1.0"), ("aside", "1.0")])


@pytest.mark.parametrize("site", RELEASES, indirect=True)
def test_a_stack_with_nothing_installed(site):
    recipe = stack(site)
    report = preflight(site, recipe, "--robot", GPUS, status=0)
    assert [each["name"] for each in report["packages"]] == ["PyTorch/2.9.0", "middle/1.0", "b/1.0"]
    known, unheard = report["packages"][-1]["sources"]
    assert "[cuda-arch]" in known["unknown"][0] and "not downloaded" in unheard["unknown"][0]
    assert unheard["changes"] == []
    entries = f"easyconfigs:\n- {recipe}:\n    options:\n      cuda-compute-capabilities: '8.0'\n"
    if site.eb_python != provision.easybuild4():
        assert preflight(site, "--easystack", write(site.home / "stack.yaml", entries), status=0)["changes"]
    assert not (site.home / "software").exists() and not list(site.home.glob("tmp/*"))
    assert "it is stopped: [cuda-arch]" in site.eb(recipe, HOOKS, "-x", GPUS).stdout


def test_bad_input(site):
    unresolved = bundle(site, [], [("Nowhere", "2.0")])
    for arguments, words in (
        (["absent.eb"], "absent.eb"),
        ([unresolved], "neither a module nor an easyconfig in the robot paths for Nowhere/2.0, which b/1.0 needs"),
        ([write(site.home / "bad.eb", "name = (")], "bad.eb"),
        (["--robot"], "needs an easyconfig"),
        ([], "needs eb's arguments"),
    ):
        result = site.torchhooks("preflight", "--", *arguments)
        assert (result.returncode, result.stdout) == (2, "") and words in result.stderr, result.stderr
        assert "Traceback" not in result.stderr
