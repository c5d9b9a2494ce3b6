from spack_repo.builtin.packages.torch_scatter import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class TorchScatter(TorchHooksMixin, builtin.TorchScatter):
    __doc__ = builtin.TorchScatter.__doc__
