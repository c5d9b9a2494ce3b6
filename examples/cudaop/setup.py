import os

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

# As most of the ecosystem decides it, which on a build node without a GPU means the CPU alone.
if torch.cuda.is_available() or os.environ.get("FORCE_CUDA") == "1":
    extension = CUDAExtension("cudaop._ops", ["ops.cpp", "kernel.cu"])
else:
    extension = CppExtension("cudaop._ops", ["ops.cpp"])

setup(
    name="cudaop",
    version="1.0",
    packages=["cudaop"],
    ext_modules=[extension],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
)
