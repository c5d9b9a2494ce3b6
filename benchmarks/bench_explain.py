"""A 500 MB log with the failure at its end, a million undefined references, and builds in which 2,000 sources fail."""

import subprocess

from measure import TORCHHOOKS, medians

STEP = (
    "[{n}/7228] /usr/bin/c++ -DONNX_ML=1 -DUSE_C10D_GLOO -I/build/pytorch/aten/src -I/build/pytorch/third_party/onnx "
    "-O2 -fPIC -Wall -Wextra -Werror=return-type -Wno-error=pedantic -o caffe2/Op{n}.cpp.o -c Op{n}.cpp\n"
    "In file included from /build/pytorch/c10/util/Exception.h:{n}:\n"
    "\x1b[01mOp{n}.cpp:{n}:9:\x1b[m \x1b[01;35mwarning: \x1b[munused variable 'status' [-Wunused-variable]\n"
    "  {n} |     auto status = compute(input, output);\n      |          ^~~~~~\n"
)
NOISE = "Op{n}.cpp:1:1: note: in expansion of 'C10_THROW_ERROR(ValueError, ...)' for c10::Error {n}\n"
FAILURE = "ld: libtorch_cpu.so: undefined reference to `gloo::barrier(gloo::BarrierOptions&)'\nninja: build stopped\n"
BROKEN = """#include <map>
#include <string>
std::map<int, std::string> names;
int f() { return names.find("x", 1); }
uint128_t wide;
void g() { at::Tensor tensor; names.insert(3.0); }
"""
FLAGS = " ".join(f"-DUSE_PART{n} -I/build/pytorch/third_party/part{n}/include -Wno-kind{n}" for n in range(60))
KEEPING_GOING = {
    "ninja -k 0": "[{n}/2000] Building CXX object Op{n}.o\nFAILED: Op{n}.o\n{command}\n{errors}",
    "make -k": "{command}\n{errors}make: *** [Makefile:{n}: Op{n}.o] Error 1\n",
}


def many_errors(scratch):
    """Repeats what the real compiler says of one source, under 2,000 names."""
    (scratch / "Op.cpp").write_text(BROKEN)
    said = subprocess.run(["g++", "-c", "Op.cpp"], cwd=scratch, capture_output=True, text=True).stderr
    said, log = said[:7200].rpartition("\n")[0] + "\n", scratch / "errors.log"
    for tool, step in KEEPING_GOING.items():
        with log.open("w") as file:
            for n in range(2000):
                command = f"/usr/bin/c++ {FLAGS} -o Op{n}.o -c Op{n}.cpp"
                file.write(step.format(n=n, command=command, errors=said.replace("Op.cpp", f"Op{n}.cpp")))
        (ours,) = medians([*TORCHHOOKS, "explain", log], runs=3)
        print(f"{tool}, {log.stat().st_size / 1e6:.0f} MB: {ours.seconds:.1f} s, exit {ours.status}")


def main(scratch):
    many_errors(scratch)
    log = scratch / "build.log"
    with log.open("w") as file:
        start = 0
        while file.tell() < 500_000_000:
            file.writelines(STEP.format(n=n) + NOISE.format(n=n) * (n % 10 == 0) for n in range(start, start + 10_000))
            start += 10_000
        file.write(FAILURE)
    grep, ours = medians(["grep", "-E", "undefined reference|No space left", log], [*TORCHHOOKS, "explain", log])
    print(f"explain {ours.seconds:.1f} s, {ours.megabytes:.0f} MB, exit {ours.status}; grep {grep.seconds:.1f} s")
    lines = (f"Op{n}.cpp:(.text+0x{n:x}): undefined reference to `absl::f{n}(int)'\n" for n in range(1_000_000))
    with log.open("w") as file:
        file.writelines(lines)
    (ours,) = medians([*TORCHHOOKS, "explain", log], runs=3)
    print(f"a million undefined references: {ours.seconds:.1f} s, {ours.megabytes:.0f} MB, exit {ours.status}")
