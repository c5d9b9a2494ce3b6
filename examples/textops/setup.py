import os
import subprocess

import torch
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildOps(build_ext):
    def run(self):
        prefixes = {"CMAKE": os.path.abspath(f"{self.build_lib}/textops"), "TORCH": os.path.dirname(torch.__file__)}
        options = [f"-D{name}_INSTALL_PREFIX={folder}" for name, folder in prefixes.items()]
        subprocess.check_call(["cmake", "-GNinja", "-S.", f"-B{self.build_temp}", *options])
        subprocess.check_call(["ninja", "-C", self.build_temp, "install"])


setup(
    name="textops",
    version="1.0",
    packages=["textops"],
    ext_modules=[Extension("textops.libtextops", [])],
    cmdclass={"build_ext": BuildOps},
)
