"""Easyconfigs for the tests that run real `eb`."""

import json
import socket
import sys
from functools import cache

import provision
from cmake_project import Project
from lab import write
from small_site import EXAMPLES, Site
from torchhooks.shipped import shipped_path

HOOKS = f"--hooks={shipped_path('hooks')}"
EASYBLOCKS = f"--include-easyblocks={shipped_path('easyblocks')}/*.py"
RELEASES = ["5.4", "4.9"]
RE2 = [("RE2", "1.0"), ("Abseil", "1.0")]
WITH_GLOO = [("Python", "3"), ("PyTorch", "2.6.0"), ("gloo", "1.0")]
WITH_CUDA = [("Python", "3"), ("PyTorch", "2.6.0"), ("CUDA", "11.7.0")]
PROBE = """import json, os, setuptools
json.dump(dict(os.environ), open({record!r}, "w"))
setuptools.setup(name={name!r}, version="0.1", py_modules=[{name!r}])
"""


@cache
def _refusing_port():
    """Ours, and never listening."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


def make_site(home, release="5.4"):
    site = Site(home, sys.executable if release == "5.4" else provision.easybuild4())
    if release != "5.4":
        site.environment["PYTHONPATH"] = str(provision.CHECKOUT / "src")
        del site.environment["EASYBUILD_DEPRECATED"]
    # ConfigureMake and its heirs try to download config.guess, and go on without it.
    proxy = f"http://127.0.0.1:{_refusing_port().getsockname()[1]}"
    site.environment.update(http_proxy=proxy, https_proxy=proxy, no_proxy="")
    return site


def stocked_site(home, standins, release="5.4"):
    site = make_site(home, release)
    site.add_standins(standins, provision.plain_python())
    site.add_source(EXAMPLES / "minitext")
    site.add_source(EXAMPLES / "minigloo")
    return site


def add_probe(site, name, *extra_files, code=""):
    """A pure-Python package that writes down the environment of its build. It compiles no `extra_files`."""
    record = site.home / f"{name}.json"
    write(
        site.home / f"probes/{name}/setup.py",
        PROBE.format(record=str(record), name=name) + "# ext_modules=[CUDAExtension()]\n",
    )
    write(site.home / f"probes/{name}/{name}.py", code)
    for file in extra_files:
        write(site.home / f"probes/{name}/{file}", "")
    site.add_source(site.home / f"probes/{name}")
    return record


def add_cmake_source(site, name, body, *code):
    Project(site.home / f"projects/{name}", body + "install(TARGETS ops DESTINATION lib)\n", *code)
    site.add_source(site.home / f"projects/{name}")
    return [f"{name}-1.0.tar.gz"]


def count_a(site, module):
    return site.python(module, "import minitext; print(minitext.count_a('Banana'))").stdout.strip()


def easyconfig(site, easyblock, name, version="1.0", **parameters):
    is_python = easyblock.startswith(("Python", "Torch"))
    defaults = {
        "easyblock": easyblock,
        "name": name,
        "version": version,
        "homepage": "https://example.org",
        "description": "a test",
        "toolchain": {"name": "system", "version": "system"},
        "dependencies": [("Python", "3")] * is_python + [("PyTorch", "2.6.0")],
        "sanity_check_paths": {"files": [], "dirs": ["lib"]},
        **({"use_pip": True, "sanity_pip_check": False} if is_python else {}),
    }
    text = "".join(f"{key} = {value!r}\n" for key, value in {**defaults, **parameters}.items())
    return write(site.home / f"{name}.eb", text)


def saved_report(site, name, version="1.0"):
    return json.loads((site.home / f"software/{name}/{version}/easybuild/torchhooks-report.json").read_text())


def assert_built(result):
    assert result.returncode == 0 and "internal-error" not in result.stdout, result.stdout


def assert_stopped(result, code):
    assert result.returncode != 0 and f"error[{code}]" in result.stdout, result.stdout
    assert "Traceback" not in result.stdout and "internal-error" not in result.stdout, result.stdout
