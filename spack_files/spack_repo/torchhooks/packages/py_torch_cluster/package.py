from spack_repo.builtin.packages.py_torch_cluster import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyTorchCluster(TorchHooksMixin, builtin.PyTorchCluster):
    __doc__ = builtin.PyTorchCluster.__doc__
