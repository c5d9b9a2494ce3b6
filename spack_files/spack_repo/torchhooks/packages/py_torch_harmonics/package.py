from spack_repo.builtin.packages.py_torch_harmonics import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyTorchHarmonics(TorchHooksMixin, builtin.PyTorchHarmonics):
    __doc__ = builtin.PyTorchHarmonics.__doc__
