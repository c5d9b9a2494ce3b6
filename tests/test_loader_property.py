"""Random library graphs: the verdict and the chosen files must equal the real loader's.

GRAPHS=5000 runs more of them.
"""

import os
import random
import shutil
from collections import Counter

import pytest

from lab import HOST_SOURCE, Lab, audit, environment, run, write
from provision import call
from torchhooks.binary.loader.binding import Binder
from torchhooks.binary.loader.files import Files
from torchhooks.binary.loader.process import System
from torchhooks.binary.loader.search import Loaded

GRAPHS = int(os.environ.get("GRAPHS", "60"))
BATCHES = 4
NAMES = "abcde"
FOLDERS = ["d0", "d1", "d2", "d1/glibc-hwcaps/x86-64-v2", "d2/tls", "d0/x86_64"]
LAYOUTS = {
    "none": None,
    "one": "V1 {{ global: {0}0; {0}1; }};",
    "two": "V1 {{ global: {0}0; }}; V2 {{ global: {0}1; }} V1;",
}


class Parts:
    """Objects and link-time stubs, compiled once, so that a graph costs only its links."""

    def __init__(self, home):
        self.lab = Lab(home)
        self.host = self.lab.compile("host.o", HOST_SOURCE, "-c")
        self.made = {}

    def object(self, kind, symbol):
        code = {
            "define": f"int {symbol}(void) {{ return 0; }}",
            "call": f"int {symbol}(void); __attribute__((used)) static int f(void) {{ return {symbol}(); }}",
            "point": f"int {symbol}(void); __attribute__((used)) static void *p = {symbol};",
            "weak": f"__attribute__((weak)) int {symbol}(void); __attribute__((used)) static void *p = {symbol};",
        }[kind]
        if code not in self.made:
            self.made[code] = self.lab.compile(f"{kind}-{symbol}.o", code, "-c")
        return self.made[code]

    def versions(self, name, layout):
        path = self.lab.home / f"{name}-{layout}.map"
        return [f"--version-script={write(path, LAYOUTS[layout].format(name))}"] if LAYOUTS[layout] else []

    def stub(self, name, layout):
        path = self.lab.home / f"{name}-{layout}.so"
        if not path.exists():
            objects = [self.object("define", f"{name}{number}") for number in range(2)]
            call("ld", "-shared", f"-soname=lib{name}.so", "-o", path, *objects, *self.versions(name, layout))
        return path


class Graph:
    def __init__(self, seed, home, parts):
        self.random, self.home, self.parts = random.Random(seed), home, parts
        self.layouts = {name: self.random.choice(list(LAYOUTS)) for name in NAMES}
        for name in NAMES:
            for folder in self.random.sample(FOLDERS[:3], self.random.choice([1, 2, 2, 3])):
                self.library(name, folder)
            if self.chance(0.15):
                self.library(name, self.random.choice(FOLDERS[3:]))
        self.variables = {"LD_BIND_NOW": "1"}
        if self.chance(0.6):
            self.variables["LD_LIBRARY_PATH"] = self.random.choice(":;").join(self.folders(tokens=False))
        if self.chance(0.15):
            self.variables["LD_PRELOAD"] = self.random.choice(["libe.so", f"{home}/d0/libe.so"])

    def chance(self, probability):
        return self.random.random() < probability

    def folders(self, tokens=True):
        forms = ["{home}/{folder}"] + (["$ORIGIN/../{folder}", "${{ORIGIN}}/../{folder}/"] if tokens else [])
        chosen = self.random.sample(FOLDERS[:3], self.random.choice([1, 2, 2, 3]))
        return [self.random.choice(forms).format(home=self.home, folder=folder) for folder in chosen]

    def link_words(self, name):
        # Mostly towards later names, with the odd cycle.
        needs = [other for other in NAMES if other != name and self.chance(0.4 if other > name else 0.04)]
        words = [
            self.parts.object("weak", "nowhere"),
            f"--hash-style={self.random.choice(['gnu', 'gnu', 'sysv', 'both'])}",
        ]
        for other in NAMES:
            if other != name and self.chance(0.8 if other in needs else 0.03):
                words.append(
                    self.parts.object(self.random.choice(["call", "point"]), f"{other}{self.random.randrange(2)}")
                )
        words += [self.parts.stub(other, self.layouts[other]) for other in self.random.sample(needs, len(needs))]
        if self.chance(0.8):
            words += [
                self.random.choice(["--enable-new-dtags", "--disable-new-dtags"]),
                "-rpath=" + ":".join(self.folders()),
            ]
        return words

    def library(self, name, folder):
        path = self.home / folder / f"lib{name}.so"
        path.parent.mkdir(parents=True, exist_ok=True)
        layout = self.random.choice(list(LAYOUTS)) if self.chance(0.15) else self.layouts[name]
        words = [self.parts.object("define", f"{name}{number}") for number in range(2) if self.chance(0.94)]
        words += [f"-soname=lib{name}.so"] if self.chance(0.9) else []
        call("ld", "-shared", "-o", path, *words, *self.link_words(name), *self.parts.versions(name, layout))
        data = bytearray(path.read_bytes())
        if self.chance(0.05):
            data[18] = 183 if data[18] != 183 else 62  # another machine
        elif self.chance(0.2):
            data[40:48], data[60:64] = bytes(8), bytes(4)  # no section headers
        path.write_bytes(b"INPUT(libc.so.6)\n" * 9 if self.chance(0.01) else data)
        return path

    def program(self):
        words = [str(word) if not str(word).startswith("-") else f"-Wl,{word}" for word in self.link_words("")]
        (self.home / "bin").mkdir()
        options = ["-Wl,--no-as-needed,--unresolved-symbols=ignore-all", "-pie"]
        call("gcc", self.parts.host, "-o", self.home / "bin/program", *options, *words, "-ldl")
        return self.home / "bin/program"


def chosen(paths, home):
    return [path for path in map(os.path.realpath, filter(None, paths)) if path.startswith(f"{home}/d")]


def compare(seed, home, parts, host):
    graph = Graph(seed, home, parts)
    is_program = graph.chance(0.25)
    program = graph.program() if is_program else host
    opened = (
        []
        if is_program
        else [graph.library(name, "dx") for name in graph.random.sample("abc", graph.random.choice([1, 1, 2]))]
    )
    globally = [graph.chance(0.5) for _ in opened]
    real = run(program, *("+" * flag + str(path) for flag, path in zip(globally, opened)), **graph.variables)

    files, binder = Files(), Binder()
    process = System(files, environment(**graph.variables)).start(str(program), files.elf(str(program)))
    roots = [*process.batches[0], *(process.dlopen(str(path), globally=flag) for flag, path in zip(globally, opened))]
    loads = all(isinstance(root, Loaded) and binder.loads_cleanly(root) for root in roots)
    assert loads == (real.returncode == 0), f"seed {seed}: {real.stderr}"
    if loads:
        assert chosen([each.path for each in process.objects], home) == chosen(real.stdout.splitlines(), home), seed
    if is_program or (len(opened) == 1 and files.elf(str(opened[0])) and "LD_PRELOAD" not in graph.variables):
        report = audit(opened or program, graph.variables)
        foreign = opened and files.elf(str(opened[0])).machine != os.uname().machine
        assert foreign or report.ok == loads, f"seed {seed}: {real.stderr}\n{report.to_json()}"
    return loads


@pytest.mark.parametrize("batch", range(BATCHES))
def test_model_agrees_with_the_real_loader(lab, batch):
    parts, outcomes = Parts(lab.home / "parts"), Counter()
    for seed in range(batch, GRAPHS, BATCHES):
        outcomes[compare(seed, lab.home / "graph", parts, lab.host())] += 1
        shutil.rmtree(lab.home / "graph")
    assert min(outcomes[True], outcomes[False]) > GRAPHS / BATCHES / 5, outcomes
