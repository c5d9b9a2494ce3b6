from spack_repo.builtin.packages.py_deepspeed import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyDeepspeed(TorchHooksMixin, builtin.PyDeepspeed):
    __doc__ = builtin.PyDeepspeed.__doc__
