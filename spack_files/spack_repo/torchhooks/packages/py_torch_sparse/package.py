from spack_repo.builtin.packages.py_torch_sparse import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyTorchSparse(TorchHooksMixin, builtin.PyTorchSparse):
    __doc__ = builtin.PyTorchSparse.__doc__
