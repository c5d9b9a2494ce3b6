"""AMD device code, from hipcc, clang 19, Debian's rocRAND and a wheel, against AMD's and LLVM's own tools."""

import itertools
import os
import random
import struct
import tracemalloc
import zlib

import pytest

import hip
import provision
from hip import code_section, listing
from lab import Lab, audit, errors, only_error, verdicts, write
from module_site import ModuleSite, causes
from provision import call
from torchhooks.binary.elf.source import ElfError, Source
from torchhooks.gpu.rocm.target import parse_targets
from torchhooks.gpu.vendors import read_coverage

ROCRAND = "/usr/lib/x86_64-linux-gnu/librocrand.so.1"
MUTATIONS = int(os.environ.get("MUTATIONS", "1500"))
GPUS = [
    *(f"{name}:sramecc{a}:xnack{b}" for name, a, b in itertools.product(["gfx906", "gfx908", "gfx90a"], "+-", "+-")),
    *("gfx900:xnack-", "gfx900:xnack+", "gfx803", "gfx1030", "gfx1031"),
]


@pytest.fixture(scope="module")
def compressed(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("compressed"))
    return hip.with_clang(lab, "libc.so", "gfx942 gfx1201 gfx90a:xnack+", "--offload-compress", sources=2)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    targets = "gfx906:sramecc-:xnack- gfx908:sramecc+ gfx90a:xnack+ gfx1030"
    return hip.with_hipcc(Lab(tmp_path_factory.mktemp("plain")), "libp.so", targets, sources=2)


def runs(path, gpu):
    return not read_coverage(str(path), parse_targets(gpu)).uncovered


def with_section(lab, content, name=".hip_fatbin"):
    (lab.home / "content").write_bytes(content)
    call("objcopy", f"--add-section={name}={lab.home}/content", lab.library("made/libmade.so"))
    return lab.home / "made/libmade.so"


def test_listing_and_matching_agree_with_amds_tools(lab, plain):
    for library in (plain, ROCRAND):
        assert sorted(itertools.chain(*listing(library))) == sorted(hip.by_roc_obj_ls(library))
        section = hip.section_of(library, lab.home)
        assert sorted(listing(library)[0]) == hip.by_the_bundler(section)
        theirs = {gpu: hip.comgr_finds_code(section, gpu) for gpu in GPUS}
        assert {gpu: runs(library, gpu) for gpu in GPUS} == theirs and len(set(theirs.values())) == 2


def test_compressed_bundles(lab, compressed):
    section = hip.section_of(compressed, lab.home)
    magic, size = struct.unpack_from("<4s4xI", section.read_bytes())
    os.truncate(section, size)  # the bundler takes only one
    assert magic == b"CCOB"
    assert list(map(sorted, listing(compressed))) == [hip.by_the_bundler(section)] * 2
    doubt = ("warning", "missing-device-code")
    assert doubt not in verdicts(fitting := audit(compressed, amdgpu="gfx942,gfx90a:xnack+")) and fitting.ok
    assert doubt in verdicts(audit(compressed, amdgpu="gfx90a"))
    finding = only_error(audit(compressed, amdgpu="gfx942,gfx908", cuda_cc="8.0"), "missing-device-code")
    assert "type gfx908" in finding.message and "PYTORCH_ROCM_ARCH='gfx942;gfx908'" in finding.fix
    assert "cuda" not in (finding.message + finding.fix).lower()


def test_the_first_version_of_the_format(lab, plain):
    bundle = hip.section_of(plain, lab.home).read_bytes()
    packed = b"CCOB" + struct.pack("<HHI8x", 1, 0, len(bundle)) + zlib.compress(bundle)
    assert listing(with_section(lab, packed.ljust(1 << 16, b"\0") + packed)) == listing(plain)


def test_a_wheel_with_the_third_version():
    libraries = provision.wheel("jax-rocm7-plugin==0.10.2").rglob("*.so")
    found = [
        each for each in (read_coverage(str(path), parse_targets("gfx942,gfx803")) for path in libraries) if each.terms
    ]
    assert found and all("gfx942" in each.images and list(map(str, each.uncovered)) == ["gfx803"] for each in found)


def test_generic_targets(lab):
    library = hip.with_clang(lab, "libg.so", "gfx10-3-generic gfx9-generic", "-mcode-object-version=6")
    assert [runs(library, gpu) for gpu in ("gfx1031", "gfx906", "gfx90a", "gfx1100")] == [True, True, False, False]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".hip_fatbin", bytes(9000)),
        (".rocm_kpack_ref", b"\x80"),
        (".hip_fatbin", b"CCOB" + struct.pack("<HHII8x", 2, 7, 99, 99) + bytes(75)),
        (".hip_fatbin", b"CCOB" + struct.pack("<HH", 9, 1) + bytes(75)),
    ],
    ids=["zeroed", "moved out", "another method", "a later version"],
)
def test_what_cannot_be_read_is_not_checked_and_never_missing(lab, name, content):
    report = audit(with_section(lab, content, name), amdgpu="gfx90a")
    assert [each.code for each in report.findings] == ["not-audited"] and report.unchecked == 1


def test_a_bundle_that_claims_too_much_is_refused_in_little_memory(lab):
    zeros = zlib.compress(bytes(1 << 27))
    for claimed, said in ((1 << 60, "the limit is"), (1 << 27, "damaged")):
        library = with_section(lab, b"CCOB" + struct.pack("<HHQQ8x", 3, 0, len(zeros) + 32, claimed) + zeros)
        tracemalloc.start()
        with pytest.raises(ElfError, match=said):
            runs(library, "gfx90a")
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
        tracemalloc.stop()


def test_no_damage_crashes_the_reader(lab, plain, compressed):
    chance, victim = random.Random(16), lab.home / "victim.so"
    for library in (plain, compressed):
        with Source(str(library)) as source:
            start = code_section(source).offset
        original, outcomes = library.read_bytes(), set()
        for _ in range(MUTATIONS):
            data = bytearray(original)
            for _ in range(chance.randint(1, 4)):
                at = start + chance.randrange(chance.choice([40, 400]))
                data[at : at + 4] = chance.choice([b"\xff" * 4, bytes(4), chance.randbytes(4)])
            victim.write_bytes(data)
            try:
                outcomes.add(read_coverage(str(victim), parse_targets("gfx90a")).images)
            except ElfError:
                outcomes.add("refused")
        assert {"refused", read_coverage(str(library), parse_targets("gfx90a")).images} <= outcomes


@pytest.mark.parametrize(
    ("files", "lacking"),
    [
        ("library/TensileLibrary_gfx906.co library/Kernels.so-000-gfx90a-xnack-.hsaco", "gfx942"),
        ("library/TensileLibrary_lazy_gfx942.dat library/Kernels.so-000-gfx90a.hsaco", "gfx90a"),
        ("4.1/library/gfx90a/TensileLibrary_lazy_gfx90a.dat", "gfx942"),
        ("library/TensileLibrary.dat", ""),
    ],
)
def test_the_kernel_files_of_rocblas(lab, files, lacking):
    library = lab.library("lib/librocblas.so.4")
    for name in files.split():
        write(lab.home / "lib/rocblas" / name, "")
    found = [each.summary.rpartition(" ")[2] for each in errors(audit(library, amdgpu="gfx90a,gfx942"))]
    assert found == lacking.split()


def test_a_sites_grid_and_what_a_new_gpu_would_break(lab):
    site = ModuleSite(lab)
    kernels = hip.with_clang(lab, "apps/kernels/1/lib/libkernels.so", "gfx90a")
    site.program("app/1", "", kernels)
    site.module("kernels/1")
    site.module("app/1", "kernels/1")
    assert causes(site.report()) == []
    report = site.report("--amdgpu", "gfx90a,gfx942", "--cuda-cc", "8.0")
    assert causes(report) == [("missing-device-code", "kernels/1", ["app/1", "kernels/1"])]
    assert report["rebuild"] == ["kernels/1"] and report["modules"][1]["gpus"] == {"gfx90a": "runs", "gfx942": "none"}
