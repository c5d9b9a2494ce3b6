"""What a release has offered stays. Add to these lists; never take from them."""

import inspect
import json

import pytest

import torchhooks
from lab import cli, uses, write
from provision import CHECKOUT
from reports import validated
from torchhooks.auditing.reporting import report_on
from torchhooks.auditing.request import Request
from torchhooks.easybuild import chain_hooks
from torchhooks.easybuild.layers import PARAMETERS
from torchhooks.knowledge import known_codes
from torchhooks.settings.layers import load_build_settings

CODES = """underlinked shadowed-library library-too-old abi-mismatch missing-library undefined-symbol static-tls
unsafe-rpath cuda-stub executable-stack page-alignment duplicate-runtime cuda-arch cuda-version missing-device-code
cpu-only-build disk-full unreadable-file cxx-standard build-failure injection-skipped patch-skipped unused-waiver
internal-error unsupported-tool crash duplicate-registration missing-dependency import-failure
not-pic driver-too-old link-too-large version-conflict out-of-memory toolchain-too-old bad-source test-failure
unloadable-module missing-installation not-audited rocm-arch prebuilt-download
run-time-compiler missing-feature job-environment exercise-failed"""
FLAGS = {
    "": "--version --config --verbose",
    "audit": "--amdgpu --confirm --driver --python --search --cuda-cc --build-dir --root --format --report --config"
    " --exit-zero",
    "status": "--format --config",
    "tree": "--python --root --format --config",
    "run": "--amdgpu --cuda-cc --driver --python --report --config",
    "cuda-arch": "--cc --cuda --torch --python --config",
    "preflight": "--format --config",
    "export": "--to",
    "explain": "--format --config --baseline",
    "verify": "--python --skip --cuda-cc --amdgpu --format --report --config",
    "site": "--format --baseline --jobs --slurm --cache --confirm --cuda-cc --amdgpu --driver --root --report --python"
    " --exit-zero --without --verify --partition --node-setup",
    "doctor": "--python --format --config",
    "path": "hooks easyblocks patches spack-repo spack-extension report-schema",
}
HOOKS = "start_hook parse_hook pre_fetch_hook pre_ready_hook pre_sanitycheck_hook"
KEYWORDS = "paths python search cuda_cc build_dir root config environment progress confirm driver amdgpu"
EASYBLOCK_PARAMETERS = (
    "torchhooks_targets torchhooks_cxx_standard torchhooks_cuda_cc torchhooks_amdgpu torchhooks_waive"
)
MIXIN_ATTRIBUTES = "torchhooks_targets torchhooks_waive torchhooks_settings"
OVERLAY = """py_deepspeed py_flash_attn py_mmcv py_torch py_torch_cluster py_torch_harmonics py_torch_nvidia_apex
py_torch_scatter py_torch_sparse py_torch_spline_conv py_torchaudio py_torchdata py_torchtext py_torchvision
torch_scatter"""


def test_the_codes_are_known_and_documented():
    assert set(CODES.split()) <= set(known_codes())
    manual = (CHECKOUT / "docs/findings.md").read_text()
    assert [code for code in known_codes() if f"| `{code}` |" not in manual] == []


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    words = cli(*command.split(), "--help").stdout.translate(str.maketrans("[]{},", "     ")).split()
    assert set(FLAGS[command].split()) <= set(words)


def test_the_python_interface(lab):
    assert set(KEYWORDS.split()) <= set(inspect.signature(torchhooks.audit).parameters)
    report = torchhooks.audit([lab.module("ext.so", uses("ncclSend"))])
    (finding,) = report.findings
    assert isinstance(report, torchhooks.Report) and isinstance(finding, torchhooks.Finding)
    assert (report.ok, report.checked, report.changes, report.notes) == (False, 1, [], [])
    assert json.loads(report.to_json()) == report.to_dict()
    assert (finding.code, finding.severity, finding.symbols) == ("underlinked", "error", ["ncclSend"])
    assert finding.files == [str(lab.home / "ext.so")] and "NCCL" in finding.message and "nccl" in finding.fix
    with pytest.raises(torchhooks.UsageError):
        torchhooks.audit(lab.home / "absent")


def test_the_names_in_recipes():
    hooks = {}
    chain_hooks(hooks)
    assert set(HOOKS.split()) <= set(hooks) and set(EASYBLOCK_PARAMETERS.split()) <= set(PARAMETERS)
    # Without Spack the mixin cannot be imported; test_spack.py uses it.
    mixin = (CHECKOUT / "src/torchhooks/spack/mixin.py").read_text()
    assert all(f"    {name}: " in mixin for name in MIXIN_ATTRIBUTES.split())
    packages = CHECKOUT / "spack_files/spack_repo/torchhooks/packages"
    assert set(OVERLAY.split()) <= {path.parent.name for path in packages.glob("*/package.py")}


def test_a_report_of_the_first_release_fits_the_schema_and_its_keys_are_still_written(lab):
    old = validated(json.loads((CHECKOUT / "tests/formats/report-1.json").read_text()))
    settings = 'mode = "warn"\n[[waive]]\ncode = "underlinked"\nsymbol = "ncclRecv"\nreason = "r"'
    module = lab.module("ext.so", uses("ncclSend", "ncclRecv"))
    in_a_build = load_build_settings(write(lab.home / "s.toml", settings))
    new = report_on({"": Request([str(module)], {}, in_a_build)}, in_a_build, "shell").to_dict()
    assert old.keys() <= new.keys() and old["audited"][0].keys() <= new["audited"][0].keys()
    for was, now in zip([each for each in old["findings"] if each["code"] == "underlinked"], new["findings"]):
        assert was["severity"] == now["severity"] and was.keys() <= now.keys()
