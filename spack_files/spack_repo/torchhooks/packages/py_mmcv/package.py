from spack_repo.builtin.packages.py_mmcv import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyMmcv(TorchHooksMixin, builtin.PyMmcv):
    __doc__ = builtin.PyMmcv.__doc__
