from spack_repo.builtin.packages.py_flash_attn import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyFlashAttn(TorchHooksMixin, builtin.PyFlashAttn):
    __doc__ = builtin.PyFlashAttn.__doc__
