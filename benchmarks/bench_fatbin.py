"""Reading libtorch_cuda.so's device code, beside cuobjdump."""

import sys

import provision
from measure import medians

READ = """import sys
from torchhooks.binary.elf.fatbin import Source, read_containers
with Source(sys.argv[1]) as source: print([str(i) for c in read_containers(source) for i in c.images])"""


def main(_):
    library = provision.site_packages(provision.cuda_torch()) / "torch/lib/libtorch_cuda.so"
    cuobjdump = [provision.cuda_toolkit() / "bin/cuobjdump", "-lelf", "-lptx", library]
    theirs, ours = medians(cuobjdump, [sys.executable, "-c", READ, library], runs=1)
    print(f"cuobjdump {theirs.seconds:.2f} s, torchhooks {ours.seconds:.2f} s: {theirs.seconds / ours.seconds:.0f}x")
