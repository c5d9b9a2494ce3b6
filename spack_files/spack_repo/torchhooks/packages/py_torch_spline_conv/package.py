from spack_repo.builtin.packages.py_torch_spline_conv import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyTorchSplineConv(TorchHooksMixin, builtin.PyTorchSplineConv):
    __doc__ = builtin.PyTorchSplineConv.__doc__
