"""The mixin, the overlay and the command, under the `spack` on PATH. Its Python must have torchhooks and clingo."""

import json
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from cmake_project import Project, ops
from lab import run, write
from reports import validated
from small_site import EXAMPLES
from spack_site import SpackSite
from test_patches import SETUP as TORCHTEXT_SETUP
from torchhooks.shipped import shipped_path

pytestmark = pytest.mark.skipif(
    not shutil.which("spack"), reason="no spack on PATH, so the Spack adapter was not tested"
)

RE2 = ["depends_on('mini-re2')", "depends_on('mini-abseil')"]
PYTHON_BUILD = [f"depends_on('{name}', type='build')" for name in ("py-setuptools", "cmake", "gmake")]
OVERLAY = Path(shipped_path("spack-repo"))
INSTALL = "install(TARGETS ops DESTINATION lib)"


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, standins):
    return SpackSite(tmp_path_factory.mktemp("spack"), standins)


@pytest.fixture
def site(shared_site):
    shared_site.use_repositories(trial=shared_site.repository)
    return shared_site


def install(site, spec):
    result = site.spack("install", spec)
    assert result.returncode == 0, result.output
    return site.prefix(spec.split()[0])


def test_a_cmake_package_and_the_audit_command(lab, site):
    source = Project(lab.home / "source", ops("re2", after=INSTALL)).home
    site.add_package("plain", "CMakePackage", source, *RE2)
    own = [
        "def setup_build_environment(self, env):",
        "    env.set('OWN', '1')",
        "@run_after('install')",
        "def mark(self):",
        "    touch(self.prefix.marked)",
    ]
    site.add_package("cured", "TorchHooksMixin, CMakePackage", source, *RE2, *own)
    assert "absl" in lab.dlopen(install(site, "plain") / "lib/libops.so").stderr
    cured = install(site, "cured")
    assert lab.dlopen(cured / "lib/libops.so").returncode == 0 and (cured / "marked").exists()
    report = validated(json.loads((cured / ".spack/torchhooks-report.json").read_text()))
    assert (report["checked"], report["findings"]) == (1, []) and "re2::re2" in report["changes"][0]

    broken = site.spack("torchhooks", "audit", "plain")
    fix = "link with -labsl_strings: add `ldlibs=-labsl_strings` to plain in the spec, or add `env"
    assert broken.returncode == 1 and fix in broken.stdout, broken.output
    assert site.spack("env", "create", "-d", lab.home / "env", "--without-view").returncode == 0
    assert site.spack("-e", lab.home / "env", "install", "--add", "cured").returncode == 0
    healthy = site.spack("-e", lab.home / "env", "torchhooks", "audit", "--format", "json")
    assert healthy.returncode == 0 and any("cured" in row["path"] for row in json.loads(healthy.stdout)["audited"])


def test_a_python_extension(site):
    def import_from(prefix):
        code = "import minitext; print(minitext.count_a('Banana'))"
        return run(sys.executable, "-c", code, PYTHONPATH=next(prefix.glob("lib/python*/site-packages")))

    site.add_package("py-plain", "PythonPackage", EXAMPLES / "minitext", *RE2, *PYTHON_BUILD)
    site.add_package("py-cured", "TorchHooksMixin, PythonPackage", EXAMPLES / "minitext", *RE2, *PYTHON_BUILD)
    assert "absl" in import_from(install(site, "py-plain")).stderr
    assert import_from(install(site, "py-cured")).stdout == "3\n"


def test_an_undefined_gloo_symbol_leaves_nothing_registered(site):
    site.add_package(
        "py-gloo", "TorchHooksMixin, PythonPackage", EXAMPLES / "minigloo", "depends_on('mini-gloo')", *PYTHON_BUILD
    )
    result = site.spack("install", "py-gloo")
    assert result.returncode != 0 and "uses gloo but does not link it" in result.output, result.output
    (report,) = site.home.glob("stage/**/*-py-gloo-1.0-*/torchhooks-report.json")
    assert json.loads(report.read_text())["findings"][0]["fix"] in result.output
    assert site.is_absent("py-gloo")


@pytest.mark.parametrize("holder", ["own", "inherited"])
def test_cuda_arch_reaches_the_build_beside_a_builder_class(lab, site, holder):
    variant = "variant('cuda_arch', values=any_combination_of('80', '90'))"
    inherited = ["def setup_run_environment(self, env):", "    env.set('TORCH_CUDA_ARCH_LIST', '8.0;9.0')"]
    site.add_package("py-torch", "BundlePackage", None, "version('2.6.0')", variant, *inherited)
    record = 'file(WRITE "${CMAKE_INSTALL_PREFIX}/seen" "$ENV{TORCH_CUDA_ARCH_LIST} $ENV{OWN}") # nvcc kernel.cu'
    source = Project(lab.home / "source", ops("m", record, INSTALL), "").home
    builder = (
        "class CMakeBuilder(CMakeBuilder):\n    def setup_build_environment(self, env):\n        env.set('OWN', 'kept')"
    )
    line = variant if holder == "own" else "depends_on('py-torch', type=('build', 'link', 'run'))"
    site.add_package(holder, "TorchHooksMixin, CMakePackage", source, line, after=builder)
    prefix = install(site, f"{holder} {'' if holder == 'own' else '^py-torch'} cuda_arch=80,90")
    assert (prefix / "seen").read_text() == "8.0;9.0+PTX kept"


def test_the_run_environment_is_asked_only_of_what_is_installed(lab, site):
    reads_prefix = ["def setup_run_environment(self, env):", "    env.set('OPS', os.listdir(self.prefix.lib)[0])"]
    uses_global = ["def setup_run_environment(self, env):", "    env.set('TOOL', prefix)"]
    site.add_package("tool", "BundlePackage", None, *uses_global)
    marks = ["@run_after('install')", "def mark(self):", "    touch(prefix.marked)"]
    source = Project(lab.home / "source", ops("m", after=INSTALL), "").home
    body = ["depends_on('tool', type='run')", *reads_prefix, *marks]
    site.add_package("looks", "TorchHooksMixin, CMakePackage", source, *body)
    prefix = install(site, "looks")
    report = json.loads((prefix / ".spack/torchhooks-report.json").read_text())
    assert (report["checked"], report["findings"]) == (1, []) and (prefix / "marked").exists()


def test_a_broken_indirect_dependency_stops_the_build_and_every_finding_is_shown(lab, site):
    folder = f"lib/python{sysconfig.get_python_version()}/site-packages"
    for name in "abcde":
        lab.module(f"deep/{folder}/deep_{name}.so", "", lab.library(f"away/libgone_{name}.so.1"))
    copies = ["def install(self, spec, prefix):", "    install_tree('.', prefix)"]
    site.add_package("deep", "Package", lab.home / "deep", "depends_on('python', type='run')", *copies)
    site.add_package("middle", "BundlePackage", None, "depends_on('deep', type='run')")
    source = write(lab.home / "source/top.py", "import " + ", ".join(f"deep_{name}" for name in "abcde")).parent
    site.add_package("top", "TorchHooksMixin, Package", source, "depends_on('middle', type='run')", *copies)
    assert "will load once installed" in site.spack("torchhooks", "preflight", "top").stdout
    result = site.spack("install", "top")
    assert result.returncode != 0 and site.is_absent("top"), result.output
    (report,) = site.home.glob("stage/**/*-top-1.0-*/torchhooks-report.json")
    fixes = [finding["fix"] for finding in json.loads(report.read_text())["findings"]]
    assert len(fixes) == 5 and all(result.output.count(fix) >= fixes.count(fix) for fix in fixes), result.output
    foreseen = site.spack("torchhooks", "preflight", "--format", "json", "top")
    assert [finding["fix"] for finding in json.loads(foreseen.stdout)["findings"]] == fixes


def test_preflight_refuses_what_the_install_refuses(lab, site):
    source = Project(lab.home / "source", ops("m", "# kernel.cu", INSTALL), "").home
    write(source / "kernel.cu", "")
    site.add_package(
        "cuda", "BundlePackage", None, "version('13.0.0')", "variant('allow-unsupported-compilers', default=False)"
    )
    variant = "variant('cuda_arch', values=any_combination_of('70', '80'))"
    site.add_package("torch", "TorchHooksMixin, CMakePackage", source, variant, "depends_on('cuda')")
    site.add_package("stack", "BundlePackage", None, "depends_on('torch')")
    healthy = site.spack("torchhooks", "preflight", "stack ^torch cuda_arch=80")
    assert healthy.returncode == 0 and "would set TORCH_CUDA_ARCH_LIST=8.0+PTX" in healthy.stdout, healthy.output
    foreseen = site.spack("torchhooks", "preflight", "--format", "json", "stack ^torch cuda_arch=70")
    (finding,) = json.loads(foreseen.stdout)["findings"]
    assert (foreseen.returncode, finding["code"], site.prefix("cuda")) == (1, "cuda-arch", None)
    real = site.spack("install", "stack ^torch cuda_arch=70")
    assert real.returncode != 0 and finding["fix"] in real.output


def test_torchtext_builds_from_a_source_cache(lab, site):
    source = write(lab.home / "source/setup.py", TORCHTEXT_SETUP).parent
    write(source / "torchtext.py", "")
    write(source / "third_party/re2/CMakeLists.txt", "")
    site.add_package("py-torchtext", "TorchHooksMixin, PythonPackage", source, PYTHON_BUILD[0], version="0.14.1")
    report = json.loads((install(site, "py-torchtext") / ".spack/torchhooks-report.json").read_text())
    assert ["no-git-submodules" in change for change in report["changes"]] == [True]


def needs_overlay(site):
    if site.is_legacy:
        pytest.skip("the overlay needs Spack 1.0 or later")


def test_the_overlay(site):
    needs_overlay(site)
    names = sorted(path.parent.name.replace("_", "-") for path in OVERLAY.glob("packages/*/package.py"))
    builtin = site.pruned_builtin("torch", *names)
    site.use_repositories(builtin=builtin)
    assert site.spack("repo", "add", "--scope", "user", OVERLAY).returncode == 0
    names = [name for name in names if (builtin / "packages" / name.replace("-", "_")).exists()]
    code = f"import spack.repo; print([spack.repo.PATH.get_pkg_class(n).__mro__[1].__name__ for n in {names}])"
    result = site.spack("python", "-c", code)
    assert result.stdout.strip() == str(["TorchHooksMixin"] * len(names)), result.output
    # The real py-torch costs the solver minutes, and the externals here may not satisfy it.
    site.add_package("py-torch", "BundlePackage", None, "version('2.6.0')", "variant('cuda', default=False)")
    site.add_package("py-setuptools", "BundlePackage", None)  # some releases pin one older than the external
    site.allow_building("py-setuptools")
    site.use_repositories(trial=site.repository, torchhooks=OVERLAY, builtin=builtin)
    result = site.spack("spec", "-N", "py-torch-scatter")
    assert "torchhooks.py-torch-scatter" in result.stdout, result.output


def test_absent_parents_cost_nothing_else(site):
    needs_overlay(site)
    assert not list(site.builtin.glob("packages/*torch*"))
    site.add_package("py-mmcv", "BundlePackage", None)
    site.add_package("py-deepspeed", "TorchHooksMixin, BundlePackage", None)
    site.use_repositories(torchhooks=OVERLAY, trial=site.repository)
    result = site.spack("spec", "-N", "gmake", "py-mmcv", "py-deepspeed")
    expected = ("builtin.gmake", "torchhooks.py-mmcv@1.0", "torchhooks.py-deepspeed@1.0")
    assert all(each in result.stdout for each in expected), result.output
    result = site.spack("spec", "torch-scatter")
    assert result.returncode != 0 and "this release of spack-packages has none" in result.output, result.output


def test_what_this_spack_lacks_is_named_before_any_phase(site):
    code = """import spack.package_base, spack.spec; del spack.package_base.PackageBase.do_stage
from torchhooks.spack.api import say_what_is_lacking as say; say()"""
    assert "PackageBase.do_stage, needed for" in site.spack("python", write(site.home / "lack.py", code)).stderr


def test_amdgpu_target_reaches_the_build_and_the_site_finds_what_a_dependency_broke(lab, site):
    copies = ["def install(self, spec, prefix):", "    install_tree('.', prefix)"]
    base = lab.library("base/lib/libbase.so", "int f(void) { return 0; }")
    site.add_package("base", "Package", lab.home / "base", *copies)
    record = (
        'file(WRITE "${CMAKE_INSTALL_PREFIX}/seen" "$ENV{PYTORCH_ROCM_ARCH}$ENV{TORCH_CUDA_ARCH_LIST}") # hipcc k.hip'
    )
    source = Project(lab.home / "source", ops("base", record, INSTALL), 'extern "C" int f(); int n = f();').home
    variant = "variant('amdgpu_target', values=any_combination_of('gfx90a', 'gfx942'))"
    site.add_package("above", "TorchHooksMixin, CMakePackage", source, variant, "depends_on('base')")
    assert (install(site, "above amdgpu_target=gfx90a,gfx942") / "seen").read_text() == "gfx90a;gfx942"
    shutil.copy(lab.library(base), site.prefix("base") / "lib")
    result = site.spack("torchhooks", "site", "--format", "json", "--cache", lab.home / "cache", "above", "base")
    report = json.loads(result.stdout)
    assert [each["status"] for each in report["modules"]] == ["broken", "ok"] and result.returncode == 1
    assert report["findings"][0]["origin"].startswith("base@") and report["rebuild"] == [report["modules"][0]["name"]]
    assert report["commands"][0].startswith("spack install --overwrite")
