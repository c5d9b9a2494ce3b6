"""Inputs and shortcuts for the tests of `verify`."""

import json

from lab import cli, write

# An XOP instruction, which no processor made since 2016 has. It stands for AVX-512 on an older node.
FOREIGN = 'int twice(int n) { __asm__("vpcmov %xmm0, %xmm0, %xmm0, %xmm0"); return 2 * n; }\n'
NATIVE = "int twice(int n) { return 2 * n; }\n"
USES_TWICE = "import ctypes, fastop._C as C\nassert ctypes.CDLL(C.__file__).twice(2) == 4"


def settings_with(home, top="", package="fastop", **exercises):
    rows = [f"[exercises.{name}]\npackage = '{package}'\ncode = '''\n{code}'''" for name, code in exercises.items()]
    return write(home / "exercises.toml", "\n".join([top, *rows]))


def stand_in_torch(site_packages, gpus):
    """A ROCm torch that lists GPUs of one model, and that like release 2.1 does not tell their target."""
    code = f"""from types import SimpleNamespace as Names
def init():
    assert {gpus}, "the driver does not answer"
version = Names(hip="5.6", cuda=None)
cuda = Names(init=init, device_count=lambda: {gpus}, get_device_properties=lambda index: Names(name="Card"))
"""
    write(site_packages / "torch/__init__.py", code)


def stand_in_nccl(site_packages, refusal=""):
    """Adds to the stand-in torch a collective that gives the right values, or raises the refusal."""
    tensors = """class Tensor:
    shape = ()
    def __getattr__(self, name): return lambda *_: self
    def __sub__(self, other): return self
    def __float__(self): return 0.0
full = as_tensor = complex128 = cuda.set_device = lambda *_, **__: Tensor()
"""
    with open(site_packages / "torch/__init__.py", "a") as file:
        file.write(tensors)
    code = f"""is_available = is_nccl_available = init_process_group = destroy_process_group = lambda *_, **__: True
is_gloo_available = lambda: False
def all_reduce(values):
    if {refusal!r}:
        raise RuntimeError({refusal!r})
"""
    write(site_packages / "torch/distributed.py", code)


def verified(*arguments, **options):
    result = cli("verify", *arguments, "--format", "json", **options)
    report = json.loads(result.stdout)
    assert result.returncode == any(each["severity"] == "error" for each in report["findings"]), result
    return report


def statuses_of(report):
    return {row["name"]: row["status"] for row in report["exercises"]}
