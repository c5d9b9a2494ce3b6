from spack_repo.builtin.packages.py_torch import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyTorch(TorchHooksMixin, builtin.PyTorch):
    __doc__ = builtin.PyTorch.__doc__
