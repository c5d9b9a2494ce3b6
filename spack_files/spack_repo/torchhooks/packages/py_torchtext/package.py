from spack_repo.builtin.packages.py_torchtext import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyTorchtext(TorchHooksMixin, builtin.PyTorchtext):
    __doc__ = builtin.PyTorchtext.__doc__
