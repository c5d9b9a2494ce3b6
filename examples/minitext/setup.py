import os
import subprocess
import sysconfig

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extension(self, extension):
        target = os.path.abspath(os.path.dirname(self.get_ext_fullpath(extension.name)))
        options = [f"-DCMAKE_INSTALL_PREFIX={target}", f"-DPython_INCLUDE_DIR={sysconfig.get_path('include')}"]
        subprocess.check_call(["cmake", "-S", ".", "-B", self.build_temp, *options])
        subprocess.check_call(["cmake", "--build", self.build_temp, "--target", "install"])


setup(
    name="minitext",
    version="1.0",
    packages=["minitext"],
    ext_modules=[Extension("minitext._minitext", [])],
    cmdclass={"build_ext": CMakeBuild},
)
