"""Real HIP libraries, and AMD's own answers about them."""

import ctypes
import re

from lab import environment, write
from provision import call
from torchhooks.binary.elf.bundles import read_bundles
from torchhooks.binary.elf.header import named_sections
from torchhooks.binary.elf.source import Source

KERNEL = "#include <hip/hip_runtime.h>\n__global__ void {0}(int *p) {{ *p = 1; }}\n"
# clang needs no ROCm if these are declared by hand.
BARE_KERNEL = """struct dim3 {{ unsigned x, y, z; }};
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
__attribute__((global)) void {0}(int *p) {{ *p = 1; }}
"""


def _sources(lab, template, count):
    return [write(lab.home / f"k{number}.hip", template.format(f"k{number}")) for number in range(count)]


def with_hipcc(lab, name, targets, sources=1):
    (lab.home / name).parent.mkdir(parents=True, exist_ok=True)
    flags = [f"--offload-arch={each}" for each in targets.split()]
    command = ["hipcc", "-shared", "-fPIC", *flags, *_sources(lab, KERNEL, sources), "-o", lab.home / name]
    call(*command, env=environment(HIP_PLATFORM="amd"))
    return lab.home / name


def with_clang(lab, name, targets, *options, sources=1):
    flags = ["-x", "hip", "-nogpuinc", "-nogpulib", "-fPIC", *(f"--offload-arch={each}" for each in targets.split())]
    paths = _sources(lab, BARE_KERNEL, sources)
    call("clang-19", *flags, *options, "-c", *paths, cwd=lab.home)
    return lab.library(name, "", *(path.with_suffix(".o") for path in paths), "-lamdhip64")


def code_section(source):
    return dict(named_sections(source))[b".hip_fatbin"]


def listing(path):
    """By our reader."""
    with Source(str(path)) as source:
        bundles = read_bundles(source, code_section(source))
        return [[each for each in bundle.ids if "host-" not in each] for bundle in bundles]


def section_of(library, folder):
    call("objcopy", "-O", "binary", "--only-section=.hip_fatbin", library, folder / "section")
    return folder / "section"


def by_roc_obj_ls(library):
    return [each for each in re.findall(r"^\d+\s+(\S+)", call("roc-obj-ls", library), re.M) if "host-" not in each]


def by_the_bundler(section):
    """Of the first bundle."""
    listed = call("clang-offload-bundler-19", "--list", "--type=o", f"--input={section}").split()
    return sorted(each for each in listed if "host-" not in each)


class _Lookup(ctypes.Structure):
    _fields_ = [("isa", ctypes.c_char_p), ("size", ctypes.c_size_t), ("offset", ctypes.c_uint64)]


def comgr_finds_code(section, gpu):
    """As the HIP runtime asks, of the first bundle."""
    comgr, handle, data = ctypes.CDLL("libamd_comgr.so.2"), ctypes.c_uint64(), section.read_bytes()
    lookup = _Lookup(f"amdgcn-amd-amdhsa--{gpu}".encode())
    assert comgr.amd_comgr_create_data(0x10, ctypes.byref(handle)) == 0
    assert comgr.amd_comgr_set_data(handle, ctypes.c_size_t(len(data)), data) == 0
    assert comgr.amd_comgr_lookup_code_object(handle, ctypes.byref(lookup), ctypes.c_size_t(1)) == 0
    comgr.amd_comgr_release_data(handle)
    return lookup.size > 0
