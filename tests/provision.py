"""Real software for the tests and benchmarks, from PyPI and Debian. Each item is made once and kept.

The cache is $TORCHHOOKS_TEST_CACHE, or ~/.cache/torchhooks-tests.
"""

import fcntl
import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen, urlretrieve

CACHE = Path(os.environ.get("TORCHHOOKS_TEST_CACHE") or Path.home() / ".cache/torchhooks-tests")
CHECKOUT = Path(__file__).resolve().parent.parent
PYTHON_TAG = f"py{sys.version_info.major}{sys.version_info.minor}"
DEBIAN_TORCH = Path("/usr/lib/python3/dist-packages/torch")


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", **options)
    assert result.returncode == 0, f"{command}\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    return result.stdout


def cached(make):
    @functools.wraps(make)
    def item(*arguments):
        folder = CACHE / "-".join([make.__name__, *arguments]).replace("=", "").replace("*", "")
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / ".ready").exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder, *arguments)
                (folder / ".ready").touch()
        return folder

    return item


def make_venv(folder, *requirements, python=sys.executable, options=()):
    # Python 3.9 would link to the checkout's own environment, which the cache outlives.
    call(os.path.realpath(python), "-m", "venv", *options, folder)
    call(folder / "bin/python", "-m", "pip", "install", *requirements)


@cached
def wheel(folder, requirement):
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, requirement)


@functools.cache
def index_url():
    configured = dict(line.split("=", 1) for line in call(sys.executable, "-m", "pip", "config", "list").splitlines())
    index = configured.get(":env:.index-url") or configured.get("global.index-url", "https://pypi.org/simple")
    return index.strip("'").rstrip("/")


@cached
def _source_release(folder, name, version):
    """Reads the index itself, because `pip download` would run the package's setup.py."""
    page = urlopen(f"{index_url()}/{name.lower().replace('_', '-')}/")
    links = re.findall(r'href="([^"#]*)', page.read().decode())
    link = next(each for each in links if each.endswith(f"-{version}.tar.gz"))
    urlretrieve(urljoin(page.url, link), folder / f"{name}-{version}.tar.gz")


def source_release(name, version):
    return _source_release(name, version) / f"{name}-{version}.tar.gz"


def cmake_bin(version):
    return wheel(f"cmake=={version}") / "cmake/data/bin"


@cached
def _plain_python(folder, _tag):
    make_venv(folder, "--upgrade", "setuptools", "wheel")


def plain_python():
    return _plain_python(PYTHON_TAG)


@cached
def _easybuild4(folder, _tag):
    parts = ["easybuild-framework==4.9.4", "easybuild-easyblocks==4.9.4"]
    make_venv(folder, *parts, "setuptools<80", "packaging", "tomli")


def easybuild4():
    return _easybuild4(PYTHON_TAG) / "bin/python"


@cached
def clingo_python(folder):
    """A Python that can run Spack, and has no torchhooks."""
    make_venv(folder, "clingo")


@cached
def debian_torch_python(folder):
    make_venv(folder, "wheel", python="/usr/bin/python3", options=["--system-site-packages"])


@cached
def cuda_torch(folder):
    make_venv(folder, "torch==2.14.1", "torchvision==0.29.1", "wheel")


@cached
def _torch_2_6(folder):
    call(
        "micromamba",
        "create",
        "-y",
        "-p",
        folder / "env",
        "-c",
        "conda-forge",
        "python=3.11",
        "pytorch=2.6.*=cpu_generic*",
        "pip",
    )
    plugins = ["pytest<8", "pytest-rerunfailures<15", "pytest-flakefinder", "pytest-xdist", "expecttest", "hypothesis"]
    call(folder / "env/bin/python", "-m", "pip", "install", *plugins, "pyyaml", "psutil", "unittest-xml-reporting")


def torch_2_6():
    """The Python of a CPU build that fits Debian 13's source of PyTorch, with what its test runner needs."""
    return _torch_2_6() / "env/bin/python"


@cached
def large_packages(folder):
    """An environment for machine learning."""
    names = "numpy scipy pandas pyarrow opencv-python-headless scikit-learn jaxlib onnxruntime grpcio h5py matplotlib"
    names += " numba scikit-image statsmodels av spacy pillow lxml safetensors tokenizers sentencepiece shapely rdkit"
    make_venv(folder, "--no-compile", *names.split())


def site_packages(venv):
    return next(venv.glob("lib/python*/site-packages"))


@cached
def _nvidia_wheels(folder):
    parts = ["cuda-nvcc", "cuda-crt", "nvvm", "cuda-runtime", "cuda-cccl"]
    requirements = [f"nvidia-{part}==13.0.*" for part in parts] + ["nvidia-cuda-cuobjdump"]
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, *requirements)
    (folder / "nvidia/cu13/lib/libcudart.so").symlink_to("libcudart.so.13")
    (folder / "nvidia/cu13/lib64").symlink_to("lib")


def cuda_toolkit():
    return _nvidia_wheels() / "nvidia/cu13"


def _apt(state, *arguments, **options):
    settings = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": "."}
    flags = [f"-oDir::{key}={state / value}" for key, value in settings.items()]
    return call("apt-get", *flags, "-oAPT::Sandbox::User=root", *arguments, **options)


def debian_mirror():
    return call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian").split()[0]


@cached
def _apt_state(folder):
    """Other suites and machines than this system's, from its mirror. The system's apt is untouched."""
    mirror = debian_mirror()
    key = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg"
    (folder / "sources.list").write_text(
        f"deb-src [{key}] {mirror} trixie main\ndeb-src [{key}] {mirror} bookworm main\n"
        f"deb [arch=arm64 {key}] {mirror} bookworm main\ndeb [arch=amd64 {key}] {mirror} trixie main non-free\n"
    )
    for name in ("lists/partial", "archives/partial", "none"):
        (folder / name).mkdir(parents=True)
    _apt(folder, "-oAPT::Architectures::=arm64", "update")


@cached
def debian_source(folder, package, suite):
    """Upstream's tarball, without Debian's patches."""
    _apt(_apt_state(), "source", "--tar-only", "--only-source", f"{package}/{suite}", cwd=folder)
    (tarball,) = folder.glob("*.orig.tar.*z")
    call("tar", "xf", tarball, "--strip-components=1", cwd=folder)


@cached
def arm64_root(folder):
    names = ["libc6", "libgcc-s1", "libstdc++6", "libtcmalloc-minimal4"]
    _apt(_apt_state(), "-oAPT::Architectures::=arm64", "download", *(f"{name}:arm64" for name in names), cwd=folder)
    for package in folder.glob("*.deb"):
        call("dpkg-deb", "-x", package, folder)
        package.unlink()


@cached
def newer_glibc_root(folder):
    """Debian 13's glibc 2.41."""
    _apt(_apt_state(), "download", "libc6/trixie", cwd=folder)
    call("dpkg-deb", "-x", *folder.glob("*.deb"), folder)
    for name in ("lib", "lib64"):
        (folder / name).symlink_to(f"usr/{name}")


@cached
def _conda_package(folder, requirement):
    call("micromamba", "create", "-y", "--no-deps", "-p", folder / "env", "-c", "conda-forge", requirement)


@cached
def _conda_python(folder, release):
    call("micromamba", "create", "-y", "-p", folder / "env", "-c", "conda-forge", f"python={release}")


@cached
def firefox(folder):
    call("micromamba", "create", "-y", "-p", folder / "env", "-c", "conda-forge", "firefox", "geckodriver")


def python_3_15():
    return _conda_python("3.15") / "env/bin/python"


def older_cuda_toolkit():
    """Only its nvcc, which answers questions but cannot compile."""
    return _conda_package("cuda-nvcc-tools=12.4") / "env"


def rhel8_root():
    return _conda_package("sysroot_linux-64=2.28") / "env/x86_64-conda-linux-gnu/sysroot"


@cached
def libcuda_550(folder):
    _apt(_apt_state(), "download", "libcuda1/trixie", cwd=folder)
    call("dpkg-deb", "-x", *folder.glob("*.deb"), folder)


@cached
def rocblas(folder):
    """Debian 13's 5.5.1: 2 GB unpacked."""
    _apt(_apt_state(), "download", "librocblas0/trixie", cwd=folder)
    call("dpkg-deb", "-x", *folder.glob("*.deb"), folder)


@cached
def mkl(folder):
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--ignore-installed", "--prefix", folder, "mkl")


@cached
def amd64_tcmalloc(folder):
    call("apt-get", "-oAPT::Sandbox::User=root", "download", "libtcmalloc-minimal4", cwd=folder)
    call("dpkg-deb", "-x", *folder.glob("*.deb"), folder)


@cached
def static_re2(folder):
    """RE2 and abseil as EasyBuild has them: static and position-independent, each in its own prefix."""
    for name in ("abseil", "re2"):
        options = ["CXX_STANDARD=17", "POSITION_INDEPENDENT_CODE=ON", "INSTALL_LIBDIR=lib"]
        options += [f"INSTALL_PREFIX={folder / name}", f"PREFIX_PATH={folder / 'abseil'}"]
        source, build = debian_source(name, "trixie"), folder / "build"
        call("cmake", "-GNinja", "-S", source, "-B", build, *(f"-DCMAKE_{option}" for option in options))
        call("ninja", "-C", build, "install")
        shutil.rmtree(build)


@cached
def _environment_modules(folder):
    """Unpacked, since Debian does not install it beside Lmod."""
    call("apt-get", "-oAPT::Sandbox::User=root", "download", "environment-modules", cwd=folder)
    call("dpkg-deb", "-x", *folder.glob("*.deb"), folder)


def environment_modules():
    return os.environ.get("MODULES_CMD") or _environment_modules() / "usr/lib/modulecmd.tcl"
