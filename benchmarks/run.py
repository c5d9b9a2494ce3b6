"""The benchmarks of docs/figures.md. Name some to run only those: `make bench ONLY="audit explain"`."""

import compileall
import importlib
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
sys.path += [str(CHECKOUT / "tests"), str(CHECKOUT / "examples")]
DEFAULT = ["audit", "fatbin", "explain", "preflight", "targets"]
SLOW = [
    "site",
    "rocm",
    "packages",
    "runtime",
    "projects",
    "order",
    "easyconfigs",
    "recipes",
    "compiled",
    "conda",
    "conda_site",
    "verify",
    "pytorch",
    "planted",
]

if __name__ == "__main__":
    compileall.compile_dir(CHECKOUT / "src", quiet=1)  # as an installation has it
    for name in sys.argv[1:] or DEFAULT:
        if name not in DEFAULT + SLOW:
            sys.exit(f"there is no benchmark {name}; the choices are {', '.join(DEFAULT + SLOW)}")
        print(f"\n== {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            importlib.import_module(f"bench_{name}").main(Path(scratch))
