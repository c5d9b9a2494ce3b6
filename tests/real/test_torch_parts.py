"""A real torch that lacks a part of itself: Debian's, as a tree of links with that part taken away."""

import json
import os

from exercising import settings_with
from lab import cli, run, write
from provision import DEBIAN_TORCH

# What a build with USE_TENSORPIPE=0 leaves out of the compiled module.
NO_TENSORPIPE = """
import torch._C
torch._C._rpc_init()
torch._C._rpc_init = lambda: True
del torch._C._distributed_rpc._TensorPipeRpcBackendOptionsBase, torch._C._distributed_rpc.TensorPipeAgent
"""


def changed_torch(venv, edits):
    for entry in DEBIAN_TORCH.parent.iterdir():
        if "torch" not in entry.name:
            os.symlink(entry, venv.folder / entry.name)
    run("cp", "-rs", DEBIAN_TORCH, venv.folder)
    for name, edit in edits.items():
        (venv.folder / "torch" / name).unlink()
        write(venv.folder / "torch" / name, edit((DEBIAN_TORCH / name).read_text()))


def errors(*arguments):
    findings = json.loads(cli(*arguments, "--format", "json").stdout)["findings"]
    return [finding for finding in findings if finding["severity"] == "error"]


def assert_names(option, found):
    (finding,) = found
    assert finding["code"] == "missing-feature" and f"{option}=0" in finding["message"]
    assert f"{option}=1" in finding["fix"] and "pip" not in finding["fix"].split() and "release" not in finding["fix"]


def test_without_tensorpipe(lab, venv):
    changed_torch(venv, {"distributed/rpc/__init__.py": lambda text: NO_TENSORPIPE + text})
    log = write(lab.home / "log", run(venv.python, "-c", "import torch").stderr)
    for command in (["audit", "--confirm", venv.folder / "torch"], ["doctor", "torch"], ["verify", "torch"]):
        assert_names("USE_TENSORPIPE", errors(*command, "--python", venv.python))
    assert_names("USE_TENSORPIPE", errors("explain", log))


def test_without_functorch(lab, venv):
    changed_torch(venv, {})
    venv.package("p", "import functorch")
    venv.package("fastop")
    settings = settings_with(lab.home, transforms="import functorch")
    for command in (["doctor", "p"], ["doctor", "functorch"], ["verify", "fastop", "--config", settings]):
        assert_names("BUILD_FUNCTORCH", errors(*command, "--python", venv.python))
    found = errors("explain", write(lab.home / "log", run(venv.python, "-c", "import p").stderr))
    assert_names("BUILD_FUNCTORCH", found)
    assert not found[0]["certain"] and "older than 1.13" in found[0]["message"]


def test_functorch_was_once_a_package_of_its_own(venv):
    changed_torch(venv, {"version.py": lambda text: "__version__ = '1.12.1'\ncuda = hip = None"})
    venv.package("p", "import functorch")
    for name in ("p", "functorch"):
        assert [finding["code"] for finding in errors("doctor", name, "--python", venv.python)] == [
            "missing-dependency"
        ]
