from spack_repo.builtin.packages.py_torchdata import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyTorchdata(TorchHooksMixin, builtin.PyTorchdata):
    __doc__ = builtin.PyTorchdata.__doc__
