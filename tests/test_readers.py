"""The readers agree with pyelftools and binutils, and no file crashes or hangs them."""

import _ssl
import os
import random
import re
import shutil

import pytest
from elftools.elf.elffile import ELFFile

from lab import audit, cli, cli_json, defines, only_error, runpath, uses, write
from provision import call
from torchhooks.binary.elf.archive import read_archive
from torchhooks.binary.elf.mangling import qualified_name
from torchhooks.binary.elf.source import ElfError, Source
from torchhooks.binary.elf.symbols import gnu_hash
from torchhooks.binary.loader.files import Files


@pytest.mark.parametrize("name", ["libstdc++.so.6", "libm.so.6", getattr(_ssl, "__file__", "libgomp.so.1")])
def test_symbols_agree_with_pyelftools(name):
    path = name if os.path.isabs(name) else call("gcc", f"-print-file-name={name}").strip()
    ours = Files().elf(path)
    with open(path, "rb") as stream:
        elf = ELFFile(stream)
        symbols = [
            each for each in elf.get_section_by_name(".dynsym").iter_symbols() if each["st_info"]["bind"] != "STB_LOCAL"
        ]
        needed = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
    undefined = {
        each.name for each in symbols if each["st_shndx"] == "SHN_UNDEF" and each["st_info"]["bind"] != "STB_WEAK"
    }
    assert list(ours.needed) == needed
    assert {reference.text for reference in ours.references} == undefined
    assert all(ours.symbols.defines(each.name.encode()) for each in symbols if each["st_shndx"] != "SHN_UNDEF")


@pytest.mark.parametrize("length", [0, 1, 50, 512, 513, 9000])
def test_gnu_hash_equals_its_definition(length):
    name, expected = random.Random(length).randbytes(length), 5381
    for byte in name:
        expected = (expected * 33 + byte) % 2**32
    assert gnu_hash(name) == expected


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN4gloo7barrierERNS_14BarrierOptionsE", "gloo barrier"),
        ("_ZNK3re23RE25errorB5cxx11Ev", "re2 RE2 error"),
        ("_ZTVN4gloo7ContextE", "gloo Context TV"),
        ("_ZN3c105ErrorC1ESs", "c10 Error C1"),
        ("_ZN2at6Tensor4itemIfEET_v", "at Tensor item"),
        ("_Z4sizeRKSs", "size"),
        ("cudaMalloc", ""),
    ],
)
def test_qualified_names(symbol, name):
    assert qualified_name(symbol) == tuple(name.split())


@pytest.mark.parametrize("flags", ["rcs", "rcS", "rcsT"])
def test_archives_with_and_without_an_index_and_thin(lab, flags):
    members = [
        lab.compile(f"a_rather_long_member_name_{n}.o", code, "-c")
        for n, code in enumerate([uses("a", "b"), defines("a")])
    ]
    call("ar", flags, "libx.a", *(each.name for each in members), cwd=lab.home)
    with Source(str(lab.home / "libx.a")) as source:
        archive = read_archive(source, str(lab.home / "libx.a"))
    assert archive.defined == set(re.findall(rb" T (\w+)", call("nm", "libx.a", cwd=lab.home).encode()))
    assert [needs - {b"_GLOBAL_OFFSET_TABLE_"} for needs in archive.needs_by_member] == [{b"b"}, set()]


def mutations(data, seed, count):
    chance = random.Random(seed)
    busy = [index for index, byte in enumerate(data) if byte]
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(chance.choice([1, 2, 8])):
            at = chance.choice(busy) if chance.random() < 0.7 else chance.randrange(1024)
            changed[at : at + 4] = chance.choice(
                [b"\xff" * 4, bytes(4), chance.randbytes(4), bytes([chance.randrange(40)]) + changed[at + 1 : at + 4]]
            )
        yield bytes(changed[: chance.randrange(len(data))] if chance.random() < 0.1 else changed)


@pytest.mark.parametrize("hash_style", ["gnu", "sysv"])
def test_fuzzed_libraries_neither_crash_nor_hide_a_fault(lab, hash_style):
    code = (
        uses("puts") + defines("x") + '__thread int t __attribute__((tls_model("initial-exec"))); int g() { return t; }'
    )
    library = lab.library(
        "tree/libx.so", code, "-w", "-s", f"-Wl,--hash-style={hash_style}", runpath("$ORIGIN"), versions="V1 { x; };"
    )
    lab.library("tree/libuser.so", uses("x"), library, runpath("$ORIGIN"))
    faulty = lab.library("tree/libfaulty.so", "", runpath(lab.home / "build"))
    for data in mutations(library.read_bytes(), hash_style, int(os.environ.get("MUTATIONS", "400"))):
        library.write_bytes(data)
        report = audit(library.parent, build_dir=lab.home / "build", cuda_cc="8.0")
        assert any(str(faulty) in finding.files for finding in report.findings)


def test_fuzzed_archives_raise_only_the_one_error(lab):
    path, outcomes = lab.archive("libx.a", uses("a"), defines("b")), set()
    for data in mutations(path.read_bytes(), 1, 1500):
        path.write_bytes(data)
        try:
            with Source(str(path)) as source:
                outcomes.add(bool(read_archive(source, str(path))))
        except ElfError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_odd_neighbours_do_not_hide_a_fault(lab):
    tree = lab.home / "tree"
    module = lab.module("tree/ext.so", uses("ncclSend"))
    os.mkfifo(tree / "libpipe.so")
    (tree / "libloop.so").symlink_to("libloop.so")
    (tree / "up").symlink_to("..")
    (tree / "libdangling.so").symlink_to("nowhere")
    (tree / "libpipe-link.so").symlink_to("libpipe.so")
    write(tree / "libscript.so", "INPUT(libc.so.6)")
    write(tree / "libempty.so", "")
    shutil.copy(module, os.fsdecode(bytes(tree) + b"/caf\xe9\x1b[31m\n.abi3.so"))
    assert len(only_error(audit(tree), "underlinked").files) == 2
    assert cli_json("audit", tree)["checked"] == 2
    assert "caf\\xe9\\x1b[31m\\n.abi3.so" in cli("audit", tree).stdout


def test_a_file_that_claims_a_huge_table_is_refused(lab):
    library = lab.library("libx.so")
    with open(library, "r+b") as stream:
        section = ELFFile(stream).get_section_by_name(".dynamic")
        index = next(index for index, tag in enumerate(section.iter_tags()) if tag["d_tag"] == "DT_STRSZ")
        stream.seek(section["sh_offset"] + 16 * index + 8)
        stream.write((1 << 33).to_bytes(8, "little"))
        stream.truncate(1 << 34)  # sparse, so the table does lie inside the file
    (finding,) = audit(library).findings
    assert finding.code == "not-audited" and "the limit is" in finding.summary
