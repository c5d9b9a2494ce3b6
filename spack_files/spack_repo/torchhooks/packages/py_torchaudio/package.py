from spack_repo.builtin.packages.py_torchaudio import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyTorchaudio(TorchHooksMixin, builtin.PyTorchaudio):
    __doc__ = builtin.PyTorchaudio.__doc__
