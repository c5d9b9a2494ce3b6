"""A site's waiver for one package and a range of versions."""

import json
from types import SimpleNamespace

import pytest

from lab import audit, cli, distribution, uses, verdicts, write
from torchhooks import UsageError
from torchhooks.settings.layers import Settings
from torchhooks.spack.recipe import recipe_settings


def waiving(**keys):
    return Settings().layered({"waive": [{"code": "underlinked", "reason": "r", **keys}]}, "site.toml")


@pytest.mark.parametrize(
    ("package", "name", "holds"),
    [
        ("PyTorch", "py-torch", True),
        ("torch_scatter", "py-torch-scatter", True),
        ("PyTorch*", "PyTorch-bundle", True),
        ("py-*", "py-mmcv", True),
        ("py-*", "mmcv", False),
        ("torch", "torchtext", False),
        (["a", "b"], "B", True),
    ],
)
def test_names(package, name, holds):
    assert bool(waiving(package=package).for_package(name, "1").waivers) == holds


@pytest.mark.parametrize(
    ("versions", "inside", "outside"),
    [
        (">=0.9, <0.16", "0.14.1", "0.16"),
        (" 0.14.* ", "0.14.1+cu121", "0.140"),
        ("2.1", "2.1.0", "2.1.2"),
        (">=1", "2.0rc1", "develop"),
        ("<2", "1.2-patched", "20240702"),
        ("===develop", "develop", "1.0"),
    ],
)
def test_versions(versions, inside, outside):
    settings = waiving(package="p", versions=versions)
    assert settings.for_package("p", inside).waivers and not settings.for_package("p", outside).waivers


@pytest.mark.parametrize("versions", ["", ",", "new", "1:2", ">=1 <2", "@1.0", 1.5, ["1"]])
def test_a_range_that_cannot_be_read_is_refused(versions):
    with pytest.raises(UsageError, match="versions"):
        waiving(package="p", versions=versions)


@pytest.mark.parametrize("keys", [{"versions": "1"}, {"package": ""}, {"package": []}])
def test_a_waiver_never_widens_to_all_packages_by_a_slip(keys):
    with pytest.raises(UsageError, match="package"):
        waiving(**keys)


@pytest.mark.parametrize(("version", "severity"), [("1.2", "waived"), ("2.0", "error")])
def test_a_plain_audit_goes_by_the_distribution(lab, version, severity):
    site = lab.home / "lib/python3/site-packages"
    distribution(site, "my_ops", version, lab.module(site / "ops/m.so", uses("ncclSend")))
    text = '[[waive]]\ncode = "underlinked"\npackage = "my-ops"\nversions = "<2"\nreason = "r"'
    assert verdicts(audit(site, config=write(lab.home / "site.toml", text))) == [(severity, "underlinked")]


def test_a_spack_recipes_waivers_add_up():
    names = ("torchhooks_waive", "torchhooks_waive_1a", "torchhooks_waive_gloo")
    package = SimpleNamespace(name="p", **{name: [{"code": "cuda-stub", "reason": name}] for name in names})
    assert tuple(each.reason for each in recipe_settings(Settings(), package).waivers) == names


def test_a_stored_waiver_holds_for_the_doctor_while_the_import_works(lab, venv):
    def doctor():
        result = cli("doctor", "p", "--python", venv.python, "--format", "json", cwd=lab.home)
        return [(found["severity"], found.get("reason")) for found in json.loads(result.stdout)["findings"]]

    venv.module("p/m", uses("ncclSend"))
    venv.package("p", "try:\n    from . import m\nexcept ImportError:\n    pass")
    assert doctor() == [("warning", None)]
    stored = venv.audit(settings='[[waive]]\ncode = "underlinked"\nreason = "the host has it"')
    write(venv.prefix / "easybuild/torchhooks-report.json", stored.to_json())
    assert doctor() == [("waived", "the host has it")]
    venv.package("p", "from . import m")
    assert doctor() == [("error", None)]
