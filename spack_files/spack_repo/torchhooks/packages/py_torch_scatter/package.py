from spack_repo.builtin.packages.py_torch_scatter import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyTorchScatter(TorchHooksMixin, builtin.PyTorchScatter):
    __doc__ = builtin.PyTorchScatter.__doc__
