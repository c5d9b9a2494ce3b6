"""Each kind of package under the hooks and easyblocks, with real EasyBuild 5.4 and 4.9."""

import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import provision
from cmake_project import ops
from easybuild_site import (
    EASYBLOCKS,
    HOOKS,
    RE2,
    WITH_CUDA,
    WITH_GLOO,
    add_cmake_source,
    add_probe,
    assert_built,
    assert_stopped,
    count_a,
    easyconfig,
    saved_report,
    stocked_site,
)
from lab import MODULE_SOURCE, defines, runpath, uses, write
from python_site import constructor
from small_site import EXAMPLES
from torchhooks.shipped import shipped_path

both_releases = pytest.mark.parametrize("site", ["5.4", "4.9"], indirect=True)


@pytest.fixture
def site(request, lab, standins):
    return stocked_site(lab.home / "site", standins, getattr(request, "param", "5.4"))


def add_native_package(site, name, source, code="", *extension_options):
    """A package with one module, `m`. Returns its entry for exts_list."""
    home = site.home / f"packages/{name}"
    write(home / f"{name}/__init__.py", source)
    write(home / "m.c", MODULE_SOURCE.format(name="m", code=code))
    module = f"Extension('{name}.m', ['m.c'], extra_link_args={['-Wl,--no-as-needed', *map(str, extension_options)]})"
    write(
        home / "setup.py",
        f"from setuptools import *\nsetup(name='{name}', version='1', packages=['{name}'], ext_modules=[{module}])",
    )
    site.add_source(home)
    return name, "1.0"


@both_releases
def test_a_stand_alone_package_from_inside_the_hooks_folder(site):
    recipe = easyconfig(site, "PythonPackage", "minitext", builddependencies=RE2, sources=["minitext-1.0.tar.gz"])
    assert_built(site.eb(recipe, "--hooks=torchhooks.py", cwd=Path(shipped_path("hooks")).parent))
    assert count_a(site, "minitext") == "3"


@both_releases
def test_a_bundles_component(lab, site):
    options = {"sources": add_cmake_source(site, "part", ops("re2")), "start_dir": "part-1.0", "easyblock": "CMakeMake"}
    assert_built(
        site.eb(
            easyconfig(site, "Bundle", "parts", builddependencies=RE2, components=[("part", "1.0", options)]), HOOKS
        )
    )
    assert lab.dlopen(site.home / "software/parts/1.0/lib/libops.so").returncode == 0


@both_releases
def test_cuda_variables_reach_each_extension_and_leak_to_none(site):
    # A toolkit without nvcc, so that the tables serve. EasyBuild's own check wants cuobjdump.
    site.add_module("CUDA", "11.7.0", provision.wheel("nvidia-cuda-cuobjdump") / "nvidia/cu13")
    records = [add_probe(site, name, "kernel.cu") for name in ("planned", "own", "off")]
    extensions = [
        ("planned", "1.0"),
        ("own", "1.0", {"preinstallopts": "export TORCH_CUDA_ARCH_LIST='7.0 8.0' && "}),
        ("off", "1.0", {"torchhooks": {"mode": "off"}}),
    ]
    recipe = easyconfig(
        site, "PythonBundle", "b", dependencies=WITH_CUDA, exts_list=extensions, cuda_compute_capabilities=["6.0"]
    )
    assert_built(site.eb(recipe, HOOKS, "--cuda-compute-capabilities=9.0,7.0"))
    planned, own, off = (json.loads(record.read_text()) for record in records)
    assert (planned["TORCH_CUDA_ARCH_LIST"], planned["CUDAARCHS"], planned["FORCE_CUDA"]) == (
        "7.0;8.6+PTX",
        "70-real;86",
        "1",
    )
    assert (own["TORCH_CUDA_ARCH_LIST"], own["CUDAARCHS"]) == ("7.0 8.0", "70-real;80-real")
    assert not [name for name in off if re.match("TORCH|FORCE_CUDA|CUDAARCHS|CMAKE_TOOLCHAIN", name)]
    assert "/torchhooks-" not in off["PATH"].replace(str(provision.CACHE), "")


def test_without_capabilities_a_cuda_source_that_is_not_compiled_only_warns(site):
    site.add_module("CUDA", "12.4.0", provision.wheel("nvidia-cuda-cuobjdump") / "nvidia/cu13")
    pure, kernels = add_probe(site, "pure"), add_probe(site, "kernels", "kernel.cu")
    dependencies = [("Python", "3"), ("PyTorch", "2.6.0"), ("CUDA", "12.4.0")]
    recipe = easyconfig(
        site, "PythonBundle", "b", dependencies=dependencies, exts_list=[("pure", "1.0"), ("kernels", "1.0")]
    )
    result = site.eb(recipe, HOOKS)
    assert_built(result)
    assert "FORCE_CUDA" not in pure.read_text()
    if not shutil.which("nvidia-smi"):
        assert result.stdout.count("warning[cuda-arch]") == 1 and "FORCE_CUDA" not in kernels.read_text()


@both_releases
def test_the_audit_judges_without_build_dependencies(lab, site):
    site.add_module("Helper", "1.0", lab.library("helper/lib/libhelper.so", defines("help")).parent.parent)
    sources = add_cmake_source(site, "user", ops("helper"), 'extern "C" int help(); int n = help();')
    site.add_module("Indirect", "1.0", site.home / "none", 'depends_on("PyTorch/2.6.0")')
    recipe = easyconfig(
        site,
        "CMakeMake",
        "user",
        sources=sources,
        dependencies=[("Indirect", "1.0")],
        builddependencies=[("Helper", "1.0")],
    )
    result = site.eb(recipe, HOOKS, "--disable-rpath")
    assert_stopped(result, "missing-library")
    assert "not builddependencies" in result.stdout and not site.module_file("user").exists()
    assert_built(site.eb(recipe, "--disable-rpath"))
    assert_stopped(site.eb(recipe, HOOKS, "--sanity-check-only"), "missing-library")
    assert_built(site.eb(recipe, HOOKS, "--sanity-check-only", TORCHHOOKS_MODE="warn"))


@both_releases
def test_a_broken_dependency_stops_the_build_unless_the_recipe_cures_it(lab, site):
    tls = '__thread char block[8] __attribute__((tls_model("initial-exec"), aligned(128))); char *f() { return block; }'
    malloc = lab.library("malloc/libtcmalloc.so", tls + defines("unused"))
    module = lab.module("piece/lib/python3/site-packages/_piece.so", "", malloc, runpath(malloc.parent))
    site.add_module("Piece", "1.0", lab.home / "piece", f'prepend_path("PYTHONPATH", "{module.parent}")')
    record = add_probe(site, "probe", code="import _piece")
    common = {"dependencies": [*WITH_GLOO, ("Piece", "1.0")], "exts_list": [("probe", "1.0")]}
    result = site.eb(easyconfig(site, "PythonBundle", "b", **common), HOOKS)
    assert_stopped(result, "static-tls")
    assert "modextravars" in result.stdout and not record.exists()
    cure = {"modextravars": {"LD_PRELOAD": str(malloc)}}
    if site.eb_python == sys.executable:  # one release tries each way
        cure = {"modluafooter": f'setenv("LD_" .. "PRELOAD", pathJoin("{malloc.parent}", "{malloc.name}"))'}
    assert_built(site.eb(easyconfig(site, "PythonBundle", "b", **common, **cure), HOOKS))


@both_releases
@pytest.mark.parametrize(("easyblock", "hooks"), [("TorchBundle", []), ("TorchExtension", [HOOKS])])
def test_the_easyblocks_need_no_hooks_and_do_nothing_twice(site, easyblock, hooks):
    what = {"exts_list": [("minitext", "1.0")]} if easyblock == "TorchBundle" else {"sources": ["minitext-1.0.tar.gz"]}
    dependencies = [("Python", "3")] + [("PyTorch", "2.6.0")] * len(hooks)
    recipe = easyconfig(
        site,
        easyblock,
        "minitext",
        dependencies=dependencies,
        builddependencies=RE2,
        torchhooks_cxx_standard=17,
        **what,
    )
    result = site.eb(recipe, EASYBLOCKS, *hooks)
    assert_built(result)
    assert count_a(site, "minitext") == "3"
    assert len(saved_report(site, "minitext")["changes"]) == 2 and result.stdout.count("ELF file checked") == 1


def test_an_extensions_waiver_stays_in_the_report(site):
    waivers = [{"code": "underlinked", "reason": "the host has it"}, {"code": "cuda-stub", "reason": "stale"}]
    extension = ("minigloo", "1.0", {"modulename": False, "torchhooks": {"waive": waivers}})
    recipe = easyconfig(site, "PythonBundle", "b", dependencies=WITH_GLOO, exts_list=[extension])
    assert_built(site.eb(recipe, HOOKS))
    findings = saved_report(site, "b")["findings"]
    assert [(each["severity"], each["code"]) for each in findings] == [
        ("warning", "unused-waiver"),
        ("waived", "underlinked"),
    ]
    assert_built(site.eb(recipe, HOOKS, "--sanity-check-only"))


def test_out_of_scope_builds_run_the_same_commands_until_the_settings_include_them(site):
    body = ops("m", 'execute_process(COMMAND env OUTPUT_FILE "$ENV{EASYBUILD_PREFIX}/seen")')
    recipe = easyconfig(site, "CMakeMake", "other", sources=add_cmake_source(site, "other", body, ""), dependencies=[])

    def commands_and_variables(*options, **variables):
        assert_built(site.eb(recipe, "--rebuild", "--debug", *options, **variables))
        (log,) = site.home.glob("software/other/1.0/easybuild/*.log")
        commands = re.findall(r"Running (?:shell command|'.*?' shell command).*\n.*", log.read_text())
        names = set(re.findall(r"^\w+(?==)", (site.home / "seen").read_text(), re.M))
        shutil.rmtree(site.home / "software")
        site.module_file("other").unlink()
        return [re.sub(r"eb-\w+|tmp\w{8}|== .*", "", command) for command in commands], names

    plain = commands_and_variables()
    assert any("cmake" in command for command in plain[0]) and commands_and_variables(HOOKS) == plain
    settings = write(site.home / "settings.toml", '[scope]\ninclude = ["oth*"]')
    assert "TORCHHOOKS_SESSION" in commands_and_variables(HOOKS, TORCHHOOKS_CONFIG=str(settings))[1]


def test_two_builds_at_once_share_no_files(site):
    records = [add_probe(site, name) for name in ("one", "two")]
    recipes = [easyconfig(site, "PythonBundle", name, exts_list=[(name, "1.0")]) for name in ("one", "two")]
    with ThreadPoolExecutor() as pool:
        for result in pool.map(lambda recipe: site.eb(recipe, HOOKS), recipes):
            assert_built(result)
    folders = {json.loads(record.read_text())["TORCHHOOKS_SESSION"] for record in records}
    assert len(folders) == 2 and not any(Path(folder).exists() for folder in folders)


def test_torchvisions_easyblock_gets_the_planned_list(site):
    site.add_module("CUDA", "11.7.0", provision.wheel("nvidia-cuda-cuobjdump") / "nvidia/cu13")
    record = add_probe(site, "torchvision")
    recipe = easyconfig(site, "PythonBundle", "b", dependencies=WITH_CUDA, exts_list=[("torchvision", "1.0")])
    assert_built(site.eb(recipe, HOOKS, "--cuda-compute-capabilities=8.0,9.0", "--skip-sanity-check"))
    assert json.loads(record.read_text())["TORCH_CUDA_ARCH_LIST"] == "8.0;8.6+PTX"


@both_releases
def test_a_torchextension_in_a_plain_bundle(site):
    extension = ("minitext", "1.0", {"easyblock": "TorchExtension", "torchhooks_cxx_standard": 17})
    recipe = easyconfig(
        site, "PythonBundle", "b", dependencies=[("Python", "3")], builddependencies=RE2, exts_list=[extension]
    )
    assert_built(site.eb(recipe, EASYBLOCKS))
    assert count_a(site, "b") == "3" and len(saved_report(site, "b")["changes"]) == 2


@both_releases
def test_with_a_compiler_toolchain_in_a_module_hierarchy(lab, site, standins):
    shutil.rmtree(site.home / "modules/all")
    site.environment["EASYBUILD_MODULE_NAMING_SCHEME"] = "HierarchicalMNS"
    toolchain = {"toolchain": {"name": "GCCcore", "version": "12.2.0"}}
    contents = {
        "Python": provision.plain_python(),
        "PyTorch": EXAMPLES / "minigloo",
        "RE2": standins / "RE2",
        "Abseil": standins / "Abseil",
    }
    compiler = easyconfig(
        site, "Bundle", "GCCcore", "12.2.0", dependencies=[], sanity_check_paths={}, moduleclass="compiler"
    )
    compiler.rename(site.home / "sources/GCCcore-12.2.0.eb")
    for name, folder in contents.items():
        # Bundles that hold copies of the folders above; the stand-ins' CMake packages cannot move.
        copy = [f"cp -a {folder}/. %(installdir)s/ && rm -rf %(installdir)s/lib/cmake"]
        recipe = easyconfig(
            site, "Bundle", name, "3", dependencies=[], sanity_check_paths={}, postinstallcmds=copy, **toolchain
        )
        recipe.rename(site.home / f"sources/{name}-3-GCCcore-12.2.0.eb")
    stack = {"dependencies": [("Python", "3"), ("PyTorch", "3")], "builddependencies": [("RE2", "3"), ("Abseil", "3")]}
    recipe = easyconfig(site, "PythonBundle", "text", exts_list=[("minitext", "1.0")], **stack, **toolchain)
    assert_built(site.eb(recipe, HOOKS, "--robot"))
    assert saved_report(site, "text", "1.0-GCCcore-12.2.0")["checked"] == 1

    needed = lab.library(site.home / "software/RE2/3-GCCcore-12.2.0/lib/libtool.so", defines("f"))
    program = lab.program("tool", uses("f"), needed, f"-Wl,-rpath-link,{needed.parent}")
    copy = {
        "postinstallcmds": [f"mkdir %(installdir)s/bin && cp {program} %(installdir)s/bin"],
        "sanity_check_paths": {},
    }
    stopped = site.eb(easyconfig(site, "Bundle", "tool", **copy, **stack, **toolchain), HOOKS, "--robot")
    assert "list RE2/3 under dependencies, not builddependencies" in stopped.stdout


def test_the_settings_exclude_a_package_from_the_scope(site):
    recipe = easyconfig(site, "Bundle", "b", sanity_check_paths={})
    settings = write(site.home / "settings.toml", '[scope]\ninclude = ["*"]\nexclude = ["B"]')
    result = site.eb(recipe, HOOKS, TORCHHOOKS_CONFIG=str(settings))
    assert_built(result)
    assert "== torchhooks" not in result.stdout and not list(site.home.glob("software/b/1.0/easybuild/torchhooks*"))


def test_a_bundle_is_not_stopped_for_what_a_later_extension_or_the_nodes_will_bring(lab, site):
    vendor, later = lab.library("nodes/libvendor.so.1"), lab.library("away/liblater.so")
    opens = f"import ctypes; ctypes.CDLL({str(later)!r})"
    extensions = [
        add_native_package(site, "early", "import later\nfrom . import m", "", later),
        (
            *add_native_package(site, "nodes", "from . import m\nimport os; os.abort()", "", vendor),
            {"modulename": False},
        ),
        add_native_package(site, "later", opens),
    ]
    recipe = easyconfig(site, "PythonBundle", "b", exts_list=extensions)
    assert_built(site.eb(recipe, HOOKS, "--filter-rpath-sanity-libs=libvendor.so.1"))
    assert saved_report(site, "b")["findings"] == []


def test_an_indirect_dependency_is_checked_before_the_build(lab, site):
    lab.module("deep/lib/python3/site-packages/deep.so", constructor("abort()"))
    site.add_module("Deep", "1.0", lab.home / "deep")
    site.add_module("Middle", "1.0", lab.home / "none", 'depends_on("Deep/1.0")')
    record = add_probe(site, "probe", code="import deep")
    recipe = easyconfig(
        site, "PythonBundle", "b", dependencies=[*WITH_GLOO, ("Middle", "1.0")], exts_list=[("probe", "1.0")]
    )
    assert_stopped(site.eb(recipe, HOOKS), "crash")
    assert not record.exists()
    add_probe(site, "probe")  # now it has no use for that package
    assert_built(unrelated := site.eb(recipe, HOOKS))
    assert "warning[crash]" in unrelated.stdout


def test_under_a_sysroot_its_libraries_are_found(lab, site):
    sysroot = lab.home / "sysroot"
    loader = re.search(r"(/\S*ld\S+) \(", provision.call("ldd", "/bin/sh"))[1]
    needed = lab.library(sysroot / "usr/lib/libcompat.so.1", defines("f"))
    for folder, program in (("lib64", loader), ("usr/bin", "/usr/bin/env")):
        (sysroot / folder).mkdir()
        shutil.copy(program, sysroot / folder)
    library = lab.library(
        "built/libuser.so", "int f(); int g() { return f(); }", needed, lab.library(sysroot / "lib/libx.so")
    )
    site.add_module("Compat", "1.0", sysroot / "usr")
    copy = [f"mkdir %(installdir)s/lib && cp {library} %(installdir)s/lib"]
    dependencies = {"builddependencies": [("Compat", "1.0")], "postinstallcmds": copy}
    recipe = easyconfig(site, "Bundle", "b", **dependencies)
    assert_built(site.eb(recipe, HOOKS, "--disable-rpath", f"--sysroot={sysroot}"))
    assert saved_report(site, "b")["findings"] == []
    assert_stopped(site.eb(recipe, HOOKS, "--disable-rpath", "--sanity-check-only"), "missing-library")
