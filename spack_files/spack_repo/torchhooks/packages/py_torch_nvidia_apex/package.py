from spack_repo.builtin.packages.py_torch_nvidia_apex import package as builtin
from spack_repo.torchhooks.mixin import TorchHooksMixin


class PyTorchNvidiaApex(TorchHooksMixin, builtin.PyTorchNvidiaApex):
    __doc__ = builtin.PyTorchNvidiaApex.__doc__
