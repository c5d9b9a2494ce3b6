from spack_repo.builtin.packages.py_torchvision import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyTorchvision(TorchHooksMixin, builtin.PyTorchvision):
    __doc__ = builtin.PyTorchvision.__doc__
