"""Builds the whole of PyTorch and three extensions under real `eb` with the hooks in fail mode, and then uses them.

Each stage that ends well is recorded, so an interrupted run goes on where it was.
"""

import provision
from debian_root import DebianRoot

HOME = provision.CACHE / "pytorch-build"
SITE = HOME / "root/site"
FILES = "/torchhooks/benchmarks/pytorch"
ROOT = DebianRoot(
    HOME / "root",
    PATH="/site/system/EasyBuild/bin:/usr/bin:/usr/sbin:/usr/share/lmod/lmod/libexec",
    LMOD_CMD="/usr/share/lmod/lmod/libexec/lmod",
    MODULEPATH="/site/modules/all",
    EASYBUILD_PREFIX="/site",
    EASYBUILD_TMPDIR="/site/tmp",
    EASYBUILD_ROBOT_PATHS="/site/sources",
    EASYBUILD_MINIMAL_BUILD_ENV="CC:clang,CXX:clang++",
    EASYBUILD_DISABLE_RPATH="1",
    EASYBUILD_ALLOW_USE_AS_ROOT_AND_ACCEPT_CONSEQUENCES="1",
    TORCHHOOKS_MODE="fail",
)
EB = 'eb --hooks="$(torchhooks path hooks)" --rebuild --disable-cleanup-builddir'
