"""Remedies under the `spack` on PATH, followed by their printed words from a failed build to one that works."""

import json
import re
import shlex
import shutil
import sys

import pytest

from faulty_projects import COPIES, FAULTY_FIXES, IMPORT_ALL, ODD_FOLDER, ONLY_THE_AUDIT, PACKAGES, faulty_project
from following import printed, spack_methods, the_fix
from lab import cli_json, defines, run, uses, write
from spack_site import SpackSite

pytestmark = pytest.mark.skipif(not shutil.which("spack"), reason="no spack on PATH, so its fixes were not followed")


@pytest.fixture(scope="module")
def spack(tmp_path_factory, standins):
    return SpackSite(tmp_path_factory.mktemp("spack"), standins)


def installed(spack, *spec):
    result = spack.spack("install", *spec)
    assert result.returncode == 0, result.output
    prefix = spack.prefix(spec[-1].split()[0])
    return json.loads((prefix / ".spack/torchhooks-report.json").read_text())


def refused(spack, *spec):
    result = spack.spack("install", *spec)
    assert result.returncode != 0 and printed(result.output, "fix"), result.output
    return result.output


def test_flags_and_variables_under_spack(lab, spack):
    source = faulty_project(lab, lab.home / "dep")
    spack.add_package("dep", "Package", lab.home / "dep", *COPIES)
    body = ["depends_on('dep')", f"torchhooks_settings = {ONLY_THE_AUDIT}"]
    spack.add_package("flags", "TorchHooksMixin, CMakePackage", source, *body)
    output = refused(spack, "-v", "flags")  # one of the faults is a warning, which is only in the build log
    assert "add depends_on" not in the_fix(output, "-lzip") + the_fix(output, "-lpack")
    methods = spack_methods(*(the_fix(output, words) for words in FAULTY_FIXES))
    assert str(spack.home) not in "".join(methods)
    # First with the flags in the spec, and only the rest in the recipe.
    fixes = [the_fix(output, words) for words in FAULTY_FIXES]
    in_spec = {fix: re.match(r"[^`]*add `([^`]*)` to flags in the spec", fix) for fix in fixes}
    rest = spack_methods(*(fix for fix in fixes if not in_spec[fix]))
    flags = [word for found in filter(None, in_spec.values()) for word in shlex.split(found[1])]
    spack.add_package("flags", "TorchHooksMixin, CMakePackage", source, *body, *rest)
    assert len(flags) == 5 and spack.spack("install", "flags", *flags).returncode == 0
    assert json.loads((spack.prefix("flags") / ".spack/torchhooks-report.json").read_text())["findings"] == []
    assert spack.spack("uninstall", "-y", "flags").returncode == 0
    spack.add_package("flags", "TorchHooksMixin, CMakePackage", source, *body, *methods)
    assert installed(spack, "flags")["findings"] == []
    script = f'{spack.spack("load", "--sh", "flags").stdout}\ncd "$0" && "$1" -c "$2"'
    assert run("sh", "-c", script, spack.prefix("flags") / PACKAGES, sys.executable, IMPORT_ALL).returncode == 0


def test_the_library_path_and_two_waivers_under_spack(lab, spack):
    lab.module(
        f"p/{PACKAGES}/inner.so", uses("private"), lab.library(f"p/{ODD_FOLDER}/libprivate.so", defines("private"))
    )
    for name in ("one", "two", "three"):
        lab.module(f"p/{PACKAGES}/{name}.so", "", lab.library(f"gone/lib{name}.so"))
    spack.add_package("paths", "TorchHooksMixin, Package", lab.home / "p", *COPIES)
    output = refused(spack, "paths")
    waivers = [line for line in printed(output, "waive") if "libone" in line or "libtwo" in line]
    methods = spack_methods(the_fix(output, "first in LD_LIBRARY_PATH"))
    spack.add_package("paths", "TorchHooksMixin, Package", lab.home / "p", *COPIES, *waivers, *methods)
    row = '[[waive]]\ncode = "missing-library"\nlibrary = "libthree.so"\nreason = "r"\n'
    row += 'package = "paths"\nversions = "{}"\n'
    config = write(lab.home / "site.toml", row.format("1.*") + row.format(">=2"))
    result = spack.spack("install", "paths", TORCHHOOKS_CONFIG=config)
    assert result.returncode == 0, result.output
    assert [each["severity"] for each in installed(spack, "paths")["findings"]] == ["waived"] * 3
    (finding,) = cli_json("audit", spack.prefix("paths") / PACKAGES / "three.so", "--config", config)["findings"]
    assert finding["severity"] == "waived"
