"""Each kind of remedy, followed by its printed words from a build that fails to one that works."""

import re
import shutil
import sysconfig
import zipfile

import pytest

import provision
from easybuild_site import HOOKS, RELEASES, assert_built, assert_stopped, easyconfig, make_site, saved_report
from faulty_projects import (
    FAULTY_FIXES,
    GREET,
    IMPORT_ALL,
    ODD_FOLDER,
    ONLY_THE_AUDIT,
    PACKAGES,
    cmake_project,
    faulty_project,
)
from following import change, depend_on, module_source, paste, printed, settings_from, the_fix
from lab import defines, distribution, run, uses, write

CHECK = "namespace c10 {{ int check({0}) {1} }}"
BASE = [("Python", "3"), ("PyTorch", "2.6.0")]
both_releases = pytest.mark.parametrize("site", RELEASES, indirect=True)


@pytest.fixture
def site(request, lab):
    site = make_site(lab.home / "site", getattr(request, "param", "5.4"))
    site.environment["EASYBUILD_DISABLE_RPATH"] = "1"
    site.add_module("Python", "3", provision.plain_python())
    site.add_module("PyTorch", "2.6.0", lab.home / "no-torch")
    return site


def add_library(site, lab, name, version, code, **options):
    library = lab.library(f"apps/{name}/{version}/lib/lib{name}.so", code, **options)
    site.add_module(name, version, library.parent.parent)
    return library


def cmake_source(site, name, folder):
    site.add_source(folder, f"{name}-1.0")
    # The easyblock refuses a virtual environment's Python, whose real path lies outside its module.
    no_python = "-UPYTHON_EXECUTABLE -UPython_EXECUTABLE -UPython3_EXECUTABLE"
    return {"sources": [f"{name}-1.0.tar.gz"], "modextrapaths": {"PYTHONPATH": PACKAGES}, "configopts": no_python}


@both_releases
def test_flags_and_variables_of_a_cmake_build(lab, site):
    source = cmake_source(site, "p", faulty_project(lab, lab.home / "apps/dep/1"))
    site.add_module("dep", "1", lab.home / "apps/dep/1")
    own = {
        "preconfigopts": "LDFLAGS=-Wl,--as-needed,-z,now ",
        "modextravars": {"OWN": "kept", "LD_PRELOAD": "libm.so.6"},
        "local_torchhooks": ONLY_THE_AUDIT,
    }
    recipe = easyconfig(site, "CMakeMake", "p", dependencies=[*BASE, ("dep", "1")], **source, **own)
    result = site.eb(recipe, HOOKS)
    assert_stopped(result, "underlinked")
    for words in FAULTY_FIXES:
        paste(recipe, the_fix(result.stdout, words))
    assert str(site.home) not in recipe.read_text()
    assert_built(site.eb(recipe, HOOKS))
    assert saved_report(site, "p")["findings"] == []
    shown = site.python("p", f"{IMPORT_ALL}, os; print(os.environ['OWN'], os.environ['LD_PRELOAD'])").stdout
    assert shown.startswith("kept libm.so.6:/"), shown
    assert "NOW" in run("readelf", "-d", site.home / f"software/p/1.0/{PACKAGES}/shared.so").stdout


def test_fixes_that_assign_one_parameter_come_joined(lab, site):
    source = cmake_source(site, "p", faulty_project(lab, lab.home / "apps/dep/1"))
    site.add_module("dep", "1", lab.home / "apps/dep/1")
    recipe = easyconfig(
        site, "CMakeMake", "p", dependencies=[*BASE, ("dep", "1")], **source, local_torchhooks=ONLY_THE_AUDIT
    )
    result = site.eb(recipe, HOOKS)
    for fix in printed(result.stdout, "fix"):
        paste(recipe, fix.partition("; or ")[0])
    assert len({line for line in recipe.read_text().splitlines() if line.startswith("preconfigopts = ")}) == 1
    assert_built(site.eb(recipe, HOOKS))
    assert site.python("p", IMPORT_ALL).returncode == 0


def test_the_cxx_standard_in_the_sites_settings(lab, site):
    header = """#if __cplusplus >= 201703L
    #include <string_view>
    namespace absl { using string_view = std::string_view; }
    #else
    namespace absl { class string_view {}; }
    #endif
    namespace absl { int hash(string_view); }
    """
    defined = header + "int absl::hash(string_view) { return 0; }"
    add_library(site, lab, "absl_hash", "1", defined, cxx=True)
    folder = module_source(lab.home / "p", "m", header + "int n = absl::hash({});", "cpp").parent
    cmake_project(folder, "set(CMAKE_CXX_STANDARD 14)\nmodule(m m.cpp -Wl,--no-as-needed absl_hash)")
    source = cmake_source(site, "p", folder)
    recipe = easyconfig(site, "CMakeMake", "p", dependencies=[*BASE, ("absl_hash", "1")], **source)
    fix = the_fix(site.eb(recipe, HOOKS).stdout, "-std=c++17")
    assert fix.index("the settings") < fix.index("the easyconfig")
    assert_built(site.eb(recipe, HOOKS, TORCHHOOKS_CONFIG=write(lab.home / "site.toml", settings_from(fix))))
    assert site.python("p", "import m").returncode == 0


def python_source(site, lab, name, code, suffix="c", options=""):
    source = module_source(lab.home / name, name, code, suffix)
    extension = f"setuptools.Extension({name!r}, [{source.name!r}], {options})"
    write(
        source.parent / "setup.py",
        f"import setuptools\nsetuptools.setup(name={name!r}, version='1.0', ext_modules=[{extension}])",
    )
    site.add_source(source.parent)
    return source.parent


@pytest.mark.parametrize(
    ("site", "easyblock"),
    [("5.4", "PythonPackage"), ("5.4", "PythonBundle"), ("4.9", "PythonBundle")],
    indirect=["site"],
)
def test_flags_of_a_python_build(lab, site, easyblock):
    add_library(site, lab, "zip", "1", defines("zip"))
    add_library(site, lab, "greet", "1", GREET + " { return 1; }", cxx=True)
    lab.library("apps/greet/1/lib/libgreet.so", GREET + " { return 1; }", "-D_GLIBCXX_USE_CXX11_ABI=0", cxx=True)
    code = f'extern "C" int zip();\n{GREET}; int n = zip() + greet("") + OWN;'
    python_source(site, lab, "ext", code, "cpp", "libraries=['greet']")
    own = {"preinstallopts": "export CPPFLAGS=-DOWN=1 && "}
    if easyblock == "PythonBundle":
        own = {"exts_default_options": own, "exts_list": [("ext", "1.0")]}
    else:
        own["sources"] = ["ext-1.0.tar.gz"]
    recipe = easyconfig(site, easyblock, "ext", dependencies=[*BASE, ("zip", "1"), ("greet", "1")], **own)
    result = site.eb(recipe, HOOKS)
    assert_stopped(result, "underlinked")
    paste(recipe, the_fix(result.stdout, "link with -lzip"))
    if easyblock == "PythonPackage":  # this one adds to the first; an extension's new option has both already
        paste(recipe, the_fix(site.eb(recipe, HOOKS).stdout, "-D_GLIBCXX"))
    assert_built(site.eb(recipe, HOOKS))
    assert site.python("ext", "import ext").returncode == 0


def copying(site, folder, **parameters):
    """An easyconfig that installs files which were built elsewhere."""
    write(folder / "Makefile", "all:\n")
    return easyconfig(site, "MakeCp", "p", files_to_copy=["lib"], **{**cmake_source(site, "p", folder), **parameters})


def test_flags_of_a_make_build(lab, site):
    add_library(site, lab, "zip", "1", defines("zip"))
    folder = module_source(lab.home / "p", "m", uses("zip")).parent
    command = f"$(CC) -shared -fPIC -I{sysconfig.get_path('include')} $(LDFLAGS) m.c -o {PACKAGES}/m.so"
    write(folder / "GNUmakefile", f"all:\n\tmkdir -p {PACKAGES} && {command}\n")
    recipe = copying(site, folder, dependencies=[*BASE, ("zip", "1")])
    paste(recipe, the_fix(site.eb(recipe, HOOKS).stdout, "-lzip"))
    assert_built(site.eb(recipe, HOOKS))


@pytest.mark.parametrize(
    ("site", "present", "filtered"),
    [("5.4", "lib/own", False), ("4.9", ["lib/own"], False), ("5.4", "lib/own", True)],
    indirect=["site"],
)
def test_the_library_path(lab, site, present, filtered):
    """Folders inside and outside the prefix."""
    inside = lab.library(f"p/{ODD_FOLDER} [%(name)s]/libprivate.so", defines("private"))
    lab.module(f"p/{PACKAGES}/inner.so", uses("private"), inside)
    lab.library("p/lib/own/libown.so")
    old = add_library(site, lab, "zip", "1", defines("old"))
    new = add_library(site, lab, "zip2", "1", "")
    new = lab.library(new.with_name("libzip.so"), defines("zip"))
    lab.module(f"p/{PACKAGES}/outer.so", uses("zip"), new, f"-Wl,--enable-new-dtags,-rpath,{old.parent}")
    own = {"modextrapaths": {"PYTHONPATH": PACKAGES, "LD_LIBRARY_PATH": present}}
    recipe = copying(site, lab.home / "p", builddependencies=[("zip2", "1")], **own)
    options = [HOOKS, *["--filter-env-vars=LD_LIBRARY_PATH"] * filtered]
    result = site.eb(recipe, *options)
    assert_stopped(result, "missing-library")
    assert ("modextrapaths" in result.stdout) != filtered
    paste(recipe, the_fix(result.stdout, "[%(name)s] first in"))
    paste(recipe, the_fix(site.eb(recipe, *options).stdout, f"{new.parent} first in"))
    assert_built(site.eb(recipe, *options))
    shown = site.python("p", "import inner, outer, os; print(os.environ.get('LD_LIBRARY_PATH'))")
    assert shown.returncode == 0 and ("lib/own" in shown.stdout) != filtered, shown.stdout


def test_the_lists_of_dependencies(lab, site):
    needed = {
        "absent": add_library(site, lab, "absent", "1", defines("f")),
        "tool": add_library(site, lab, "tool", "1", defines("f")),
        "newer": add_library(site, lab, "newer", "2", defines("f"), versions="V2 { f; };"),
    }
    add_library(site, lab, "newer", "1", defines("f"), versions="V1 { f; };")
    add_library(site, lab, "other", "1", defines("old"))
    needed["other"] = lab.library("apps/other/2/lib/libother.so", defines("f"))
    site.add_module("other", "2", lab.home / "apps/other/2")
    for name, library in needed.items():
        run_path = [f"-Wl,--enable-new-dtags,-rpath,{library.parent}"] * (name == "other")
        lab.module(f"p/{PACKAGES}/{name}.so", uses("f"), library, *run_path)
    lists = {"dependencies": [*BASE, ("newer", "1"), ("other", "1")], "builddependencies": [("tool", "1")]}
    recipe = copying(site, lab.home / "p", **lists)
    output = site.eb(recipe, HOOKS).stdout

    def providing(library):
        return needed[library.removeprefix("lib").removesuffix(".so")].parts[-4:-2]

    depend_on(recipe, *providing(re.search(r"add the package that provides (\S+) to the easyconfig's dep", output)[1]))
    depend_on(recipe, *providing(re.search(r"list the (\S+) that the package was built with under dep", output)[1]))
    moved = re.search(r"list (\w+)/(\S+) under dependencies, not builddependencies", output).groups()
    change(recipe, "builddependencies", lambda old: [each for each in old if each != moved])
    depend_on(recipe, *moved)
    depend_on(
        recipe, *re.search(r"replace the dependency (\w+)/1 .* such as the one in \S+/(\w+)/lib", output).groups()
    )
    assert_built(site.eb(recipe, HOOKS))
    assert site.python("p", f"import {', '.join(needed)}").returncode == 0


def torch_in(lab, prefix, version, argument):
    """A stand-in whose one function differs between releases."""
    folder = prefix / PACKAGES
    write(folder / "torch/version.py", f"__version__ = {version!r}\ncuda = None\n")
    write(folder / "torch/__init__.py", "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libc10.so')")
    write(prefix / "include/c10.h", CHECK.format(argument, ";"))
    return lab.library(folder / "torch/lib/libc10.so", CHECK.format(argument, "{ return 0; }"), cxx=True)


def add_torch(site, lab, version, argument, module_version=None):
    prefix = lab.home / f"apps/PyTorch/{module_version or version}"
    c10 = torch_in(lab, prefix, version, argument)
    paths = {"PYTHONPATH": prefix / PACKAGES, "LIBRARY_PATH": c10.parent, "LD_LIBRARY_PATH": c10.parent}
    site.add_module("PyTorch", prefix.name, prefix, *(f'prepend_path("{k}", "{v}")' for k, v in paths.items()))
    return c10


USES_TORCH = "#include <c10.h>\nint n = c10::check(1);"


def test_rebuilding_after_a_dependency_has_changed(lab, site):
    add_torch(site, lab, "2.5.0", "int", "2.6.0")
    zipped = add_library(site, lab, "zip", "1", defines("zip"), versions="V2 { zip; };")
    folder = module_source(lab.home / "p", "ops", USES_TORCH, "cpp").parent
    module_source(folder, "zips", uses("zip"))
    cmake_project(folder, "module(ops ops.cpp c10)\nmodule(zips zips.c zip)")
    recipe = easyconfig(site, "CMakeMake", "p", dependencies=[*BASE, ("zip", "1")], **cmake_source(site, "p", folder))
    assert_built(site.eb(recipe, HOOKS))
    add_torch(site, lab, "2.6.0", "long")
    add_library(site, lab, "zip", "1", defines("zip"), versions="V1 { zip; };")
    output = site.eb(recipe, HOOKS, "--sanity-check-only").stdout
    assert the_fix(output, f"rebuild the package against {zipped}")
    assert_built(site.eb(recipe, HOOKS, re.search(r"\(eb (\S+)\)", the_fix(output, "with this PyTorch"))[1]))
    assert site.python("p", "import ops, zips").returncode == 0


def test_a_wheel_for_another_torch(lab, site):
    c10 = add_torch(site, lab, "2.5.0", "int")
    add_torch(site, lab, "2.6.0", "long")
    python_source(site, lab, "ops", USES_TORCH, "cpp", "libraries=['c10']")
    module = lab.module("wheel/ops.so", USES_TORCH, f"-I{lab.home}/apps/PyTorch/2.5.0/include", c10, cxx=True)
    distribution(module.parent, "ops", "1.0", module, requires=["torch==2.5.0"])
    wheel = "ops-1.0-py3-none-any.whl"
    with zipfile.ZipFile(site.home / "sources" / wheel, "w") as packed:
        for path in [module, *module.parent.glob("*.dist-info/*")]:
            packed.write(path, path.relative_to(module.parent))
    recipe = easyconfig(site, "PythonBundle", "b", exts_list=[("ops", "1.0", {"source_tmpl": wheel})])
    output, text = site.eb(recipe, HOOKS).stdout, recipe.read_text()
    replaced = re.search(r"replace the wheel of (\S+) (\S+) in the easyconfig with its source", output).groups()
    change(recipe, "exts_list", lambda old: [each[:2] if each[:2] == replaced else each for each in old])
    assert_built(site.eb(recipe, HOOKS))
    recipe.write_text(text)
    depend_on(recipe, "PyTorch", re.search(r"PyTorch that the package was built for \(torch==(\S+)\)", output)[1])
    assert_built(site.eb(recipe, HOOKS, "--rebuild"))


@pytest.mark.skipif(shutil.which("nvidia-smi"), reason="a visible GPU would be taken for the site's")
def test_the_gpus_and_the_toolkit(lab, site):
    toolkits = ("12.4.0", "13.0.0")
    for version in toolkits:  # without nvcc, so that the tables serve
        site.add_module("CUDA", version, provision.wheel("nvidia-cuda-cuobjdump") / "nvidia/cu13")
    folder = write(lab.home / "p/kernel.cu", "").parent
    write(folder / "setup.py", "# ext_modules=[CUDAExtension()]")
    record = lab.home / "list"
    write(folder / "GNUmakefile", f'all:\n\tmkdir lib && touch lib/made && echo "$$TORCH_CUDA_ARCH_LIST" > {record}\n')
    # Nothing here compiles the kernel.
    recipe = copying(
        site, folder, dependencies=[*BASE, ("CUDA", "13.0.0")], local_torchhooks={"checks": {"cpu-only-build": False}}
    )
    fix = the_fix(site.eb(recipe, HOOKS).stdout, "--cuda-compute-capabilities")
    settings = write(lab.home / "site.toml", settings_from(fix))
    assert_built(site.eb(recipe, HOOKS, "--rebuild", TORCHHOOKS_CONFIG=settings))
    assert record.read_text() == "8.0;9.0+PTX\n"
    record.unlink()
    paste(recipe, fix)
    assert_built(site.eb(recipe, HOOKS, "--rebuild"))
    assert record.read_text() == "8.0;9.0+PTX\n"
    options = (HOOKS, "--rebuild", "--cuda-compute-capabilities=7.0")
    limit = re.search(r"depend on CUDA older than (\S+),", site.eb(recipe, *options).stdout)[1]
    depend_on(recipe, "CUDA", max(each for each in toolkits if each < limit))
    assert_built(site.eb(recipe, *options))
    assert record.read_text() == "7.0+PTX\n"
