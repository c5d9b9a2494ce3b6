"""TORCHHOOKS_SPACK, under the `spack` on PATH. TEST_SPACK_INSTALLER=old or new selects the installer."""

import json
import shutil
import sys
import sysconfig

import pytest

import provision
from cmake_project import Project, ops
from lab import cli, defines, run, uses, write
from reports import validated
from spack_site import SpackSite
from torchhooks.shipped import shipped_path

needs_spack = pytest.mark.skipif(
    not shutil.which("spack"), reason="no spack on PATH, so the Spack adapter was not tested"
)

ON = {"TORCHHOOKS_SPACK": "on"}
OVER_TORCH = "depends_on('py-torch', type=('build', 'link', 'run'))"
RE2 = ["depends_on('mini-re2')", "depends_on('mini-abseil')"]
INSTALL = "install(TARGETS ops DESTINATION lib)"
COPIES = ["def install(self, spec, prefix):", "    install_tree('.', prefix)"]
CUDA = "variant('cuda', default=False)"


@pytest.mark.parametrize(("value", "said"), [("", ""), ("off", ""), ("onn", "must be on or off"), ("on", "no effect")])
def test_the_entry_point_never_fails_and_imports_nothing_more(value, said):
    code = """import sys
from importlib.metadata import distribution
(point,) = (each for each in distribution("torchhooks").entry_points if each.group == "spack.config")
print(point.load()(), sorted(name for name in sys.modules if name.startswith("torchhooks")))"""
    result = run(sys.executable, "-c", code, TORCHHOOKS_SPACK=value)
    assert result.stdout == "None ['torchhooks', 'torchhooks.spack', 'torchhooks.spack.switch']\n"
    assert said in result.stderr and bool(said) == bool(result.stderr)


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, standins):
    site = SpackSite(tmp_path_factory.mktemp("spack"), standins)
    site.add_package("py-torch", "BundlePackage", None, "version('2.6.0')", CUDA)
    return site


@pytest.fixture
def site(shared_site):
    shared_site.use_repositories(trial=shared_site.repository)
    shared_site.allow_building("")
    shared_site.use_mirror(None)
    return shared_site


def succeeds(site, *arguments, **variables):
    result = site.spack(*arguments, **variables)
    assert result.returncode == 0 and "internal-error" not in result.output, result.output
    return result.stdout


def report_of(site, name):
    return validated(json.loads((site.prefix(name) / ".spack/torchhooks-report.json").read_text()))


def add_broken(lab, site, name, *body):
    folder = f"{name}/lib/python{sysconfig.get_python_version()}/site-packages"
    lab.module(f"{folder}/{name}.so", "", lab.library("away/libgone.so.1"))
    site.add_package(name, "Package", lab.home / name, "depends_on('python', type='run')", *body, *COPIES)


@needs_spack
def test_a_plain_recipe_is_cured_from_an_old_lockfile_and_outlives_torchhooks(lab, site):
    source = Project(lab.home / "source", ops("re2", after=INSTALL)).home
    recipe = site.add_package("cured", "CMakePackage", source, OVER_TORCH, *RE2, "patch('site.patch')")
    mark = 'file(WRITE "${CMAKE_INSTALL_PREFIX}/patched" "")'
    write(recipe.parent / "site.patch", f"--- a/CMakeLists.txt\n+++ b/CMakeLists.txt\n@@ -0,0 +1 @@\n+{mark}\n")
    environment = ["-e", lab.home / "env"]
    succeeds(site, "env", "create", "-d", lab.home / "env", "--without-view")
    succeeds(site, *environment, "add", "cured")
    succeeds(site, *environment, "concretize")
    locked = (lab.home / "env/spack.lock").read_text()
    assert json.loads(locked)["roots"][0]["hash"] in succeeds(site, "spec", "-L", "cured", **ON)
    assert "without TORCHHOOKS_SPACK=on" in succeeds(site, *environment, "torchhooks", "preflight")
    succeeds(site, *environment, "install", **ON)
    assert (lab.home / "env/spack.lock").read_text() == locked and (site.prefix("cured") / "patched").exists()
    assert lab.dlopen(site.prefix("cured") / "lib/libops.so").returncode == 0
    assert ["re2::re2" in each for each in report_of(site, "cured")["changes"]].count(True) == 1

    without = {"SPACK_PYTHON": provision.clingo_python() / "bin/python", **ON}
    write(
        site.home / "config/modules.yaml",
        json.dumps({"modules": {"default": {"roots": {"tcl": str(lab.home / "tcl")}}}}),
    )
    for command in ("find", "load --sh", "module tcl refresh -y", "uninstall -y --force"):
        succeeds(site, *command.split(), "cured", **without)


@needs_spack
@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_plain_recipe_is_stopped(lab, site, method):
    if site.has_early_installer and method == "forkserver":
        pytest.skip("this installer waits for a SIGCHLD that a forkserver's child does not send it")
    write(lab.home / "start/sitecustomize.py", f"import multiprocessing; multiprocessing.set_start_method({method!r})")
    add_broken(lab, site, method, OVER_TORCH)
    result = site.spack("install", method, PYTHONPATH=lab.home / "start", **ON)
    assert result.returncode != 0 and "error[missing-library]" in result.output, result.output
    assert site.is_absent(method)


@needs_spack
def test_a_failed_build_is_told_where_the_header_is(lab, site):
    write(lab.home / "cuDNN/include/cudnn_graph.h", "")
    source = Project(lab.home / "source", ops("m", after=INSTALL), "#include <cudnn_graph.h>").home
    site.add_package("lacking", "CMakePackage", source, OVER_TORCH)
    failed = site.spack("install", "lacking", CUDNN_HOME=lab.home / "cuDNN", **ON)
    assert failed.returncode and f"is in {lab.home}/cuDNN/include" in failed.output, failed.output


@needs_spack
def test_the_scope_and_a_package_table_apply(lab, site):
    for name in ("excluded", "waived"):
        add_broken(lab, site, name, OVER_TORCH)
    add_broken(lab, site, "unrelated")
    site.add_package(
        "three", "BundlePackage", None, *(f"depends_on({each!r})" for each in ("excluded", "waived", "unrelated"))
    )
    settings = "scope.exclude = ['excluded', 'three']\n[[package]]\nname = 'waived'\nmode = 'warn'\n"
    write(site.home / "site.toml", settings)
    succeeds(site, "install", "three", TORCHHOOKS_CONFIG="site.toml", **ON)
    assert [each["would_stop"] for each in report_of(site, "waived")["findings"]] == [True]
    assert not [path for name in ("excluded", "unrelated") for path in site.prefix(name).glob(".spack/torchhooks*")]
    said = succeeds(site, "torchhooks", "preflight", "three", **ON)
    assert "never checked: excluded@1.0" in said and "waived@" not in said


@needs_spack
def test_an_install_from_a_build_cache_is_audited(lab, site):
    add_broken(lab, site, "cached", OVER_TORCH)
    site.add_package(
        "sound", "CMakePackage", Project(lab.home / "source", ops("re2", after=INSTALL)).home, OVER_TORCH, *RE2
    )
    succeeds(site, "install", "cached")
    succeeds(site, "install", "sound", **ON)
    succeeds(
        site,
        "buildcache",
        "push",
        "--unsigned",
        "--update-index",
        "--only=package",
        lab.home / "cache",
        "cached",
        "sound",
    )
    succeeds(site, "uninstall", "-y", "cached", "sound")
    site.use_mirror(lab.home / "cache")
    with_cache = ["install", "--no-check-signature", *["--cache-only"] * (not site.has_early_installer)]
    refused = site.spack(*with_cache, "cached", **ON)
    assert refused.returncode != 0 and "error[missing-library]" in refused.output, refused.output
    assert site.prefix("cached") is None and site.spack("find", "cached").returncode != 0
    succeeds(site, *with_cache, "sound", **ON)
    assert report_of(site, "sound")["checked"] == 1 and report_of(site, "sound")["changes"]


@needs_spack
def test_a_waiver_reaches_dependents_and_an_install_from_a_build_cache(lab, site):
    library = lab.library("plugin/lib/libplugin.so", uses("ncclSend") + defines("f"))
    waiver = "torchhooks_waive_nccl = [{'code': 'underlinked', 'reason': 'the host has it'}]"
    recipe = site.add_package("plugin", "Package", library.parent.parent, OVER_TORCH, *COPIES, waiver)
    body = "add_library(ops SHARED ops.cpp)\ntarget_link_libraries(ops PRIVATE plugin)\n" + INSTALL
    source = Project(lab.home / "source", body, 'extern "C" int f(); int n = f();').home
    site.add_package("above", "CMakePackage", source, "depends_on('plugin')")
    site.add_package("highest", "CMakePackage", source, "depends_on('above')", "depends_on('plugin')")
    succeeds(site, "install", "highest", **ON)
    assert [found["reason"] for found in report_of(site, "plugin")["findings"]] == ["the host has it"]
    assert {found["severity"] for found in report_of(site, "highest")["findings"]} <= {"waived"}

    spec = f"/{site.prefix('plugin').name.rpartition('-')[2]}"
    succeeds(site, "buildcache", "push", "--unsigned", "--update-index", "--only=package", lab.home / "cache", spec)
    succeeds(site, "uninstall", "-y", "highest", "above", "plugin")
    recipe.write_text(recipe.read_text().replace(waiver, ""))
    site.use_mirror(lab.home / "cache")
    succeeds(site, "install", "--no-check-signature", "plugin", **ON)
    assert [found["reason"] for found in report_of(site, "plugin")["findings"]] == ["the host has it"]


@needs_spack
def test_status_asks_spack(lab, site):
    def of_spack(**variables):
        private = {"SPACK_USER_CONFIG_PATH": site.home / "config", "SPACK_USER_CACHE_PATH": site.home / "cache"}
        done = cli("status", "--format=json", **private, **variables)
        spack = json.loads(done.stdout)["tools"][1]
        return done.returncode, spack["is_asked"], spack["has_hooks"], spack["mode"]

    assert of_spack() == (0, False, False, "")
    assert of_spack(**ON, TORCHHOOKS_MODE="cure") == (0, True, True, "cure")
    assert of_spack(**ON, SPACK_PYTHON=provision.plain_python() / "bin/python") == (1, True, False, "")


@needs_spack
def test_a_spack_that_cannot_load_the_hooks_says_so(lab):
    def spack(*arguments, **variables):
        private = {"SPACK_USER_CONFIG_PATH": lab.home / "config", "SPACK_USER_CACHE_PATH": lab.home / "cache"}
        result = run("spack", *arguments, **private, **variables)
        assert result.returncode == 0, result.stderr
        return result.stderr.count("has not loaded torchhooks")

    other = {"SPACK_PYTHON": provision.plain_python() / "bin/python"}
    (lab.home / "config").mkdir()
    spack("config", "--scope", "user", "add", "-f", cli("path", "spack-warning").stdout.strip())
    assert spack("install", "--help", **ON, **other) == 1
    assert spack("install", "--help", **ON) == spack("install", "--help", **other) == 0


@needs_spack
def test_an_external_is_checked_against_what_it_declares(lab, site):
    torch = write(lab.home / "wheel/lib/python3/site-packages/torch/__init__.py", "").parent
    write(torch / "version.py", "__version__ = '2.6.0+cpu'\ncuda = None\n")
    site.declare_external("py-torch@2.6.0+cuda", lab.home / "wheel")
    site.add_package("wants", "BundlePackage", None, OVER_TORCH, CUDA)
    for command in (["preflight", "wants+cuda ^py-torch+cuda"], ["audit", "py-torch+cuda"]):
        result = site.spack("torchhooks", *command)
        assert result.returncode == 1 and "py-torch@2.6.0 is declared +cuda" in result.stdout, result.output


@needs_spack
def test_the_site_names_an_external_that_vanished_and_the_runtime_is_quiet(lab, site):
    lab.library("vendor/lib/libvendor.so", "int f(void) { return 0; }")
    site.add_package("vendor", "BundlePackage", None, CUDA)
    site.declare_external("vendor@1.0", lab.home / "vendor")
    source = Project(lab.home / "source", ops("vendor", after=INSTALL), 'extern "C" int f(); int n = f();').home
    site.add_package("client", "CMakePackage", source, "depends_on('vendor')")
    succeeds(site, "install", "client")
    command = ["torchhooks", "site", "--format", "json", "--cache", lab.home / "cache", "client"]
    assert json.loads(succeeds(site, *command, *["gcc-runtime"] * (not site.is_legacy)))["findings"] == []
    site.declare_external("vendor@1.0+cuda", lab.home / "vendor")  # Spack now knows it under two hashes
    site.add_package("second", "CMakePackage", source, "depends_on('vendor+cuda')")
    succeeds(site, "install", "second")
    shutil.rmtree(lab.home / "vendor")
    (finding,) = json.loads(site.spack(*command, "second").stdout)["findings"]
    assert finding["origin"].startswith("vendor@1.0") and len(finding["affects"]) == 2
    (finding,) = json.loads(site.spack("torchhooks", "audit", "--format", "json", "vendor").stdout)["findings"]
    assert finding["severity"] == "error" and "does not exist" in finding["message"]


@needs_spack
def test_the_overlay_keeps_the_sites_patch_and_archives_its_recipe(lab, site):
    if site.is_legacy:
        pytest.skip("the overlay needs Spack 1.0 or later")
    source = write(lab.home / "source/file", "old\n").parent
    recipe = site.add_package("py-mmcv", "Package", source, "patch('site.patch')", *COPIES)
    write(recipe.parent / "site.patch", "--- a/file\n+++ b/file\n@@ -1 +1 @@\n-old\n+new\n")
    builtin = site.pruned_builtin("beside")
    write(builtin / "packages/py_mmcv/package.py", recipe.read_text().replace("patch('site.patch')", ""))
    site.use_repositories(torchhooks=shipped_path("spack-repo"), trial=site.repository, builtin=builtin)
    succeeds(site, "install", "torchhooks.py-mmcv", **ON)
    prefix = site.prefix("py-mmcv")
    assert (prefix / "file").read_text() == "new\n"
    assert [path.read_text() for path in prefix.glob(".spack/torchhooks-recipes/*/package.py")] == [recipe.read_text()]


@needs_spack
def test_installing_a_dependency_again_warns_of_the_torch_software_that_it_breaks(lab, site):
    if site.has_early_installer:
        pytest.skip("this installer has no --overwrite")
    lab.library("ground/lib/libground.so", "int f(void) { return 0; }")
    copies = ["def install(self, spec, prefix):", f"    install_tree({str(lab.home / 'ground')!r}, prefix)"]
    site.add_package("ground", "Package", lab.home / "ground", *copies)
    source = Project(lab.home / "source", ops("ground", after=INSTALL), 'extern "C" int f(); int n = f();').home
    site.add_package("upper", "CMakePackage", source, OVER_TORCH, "depends_on('ground')")
    succeeds(site, "install", "upper")
    lab.library("ground/lib/libground.so")
    said = succeeds(site, "install", "-v", "--overwrite", "-y", "ground", **ON)
    assert "depends on this package" in said and "spack install --overwrite --yes-to-all" in said
