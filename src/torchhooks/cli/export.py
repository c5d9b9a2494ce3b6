from argparse import Namespace
from pathlib import Path

from ..building.export.writing import export
from ..findings.wording.phrases import plain


def run(arguments: Namespace) -> int:
    folder = Path(arguments.to)
    contents = export(Path(arguments.prefix), folder)
    for line in contents.changes or ["torchhooks changed nothing that this build needs"]:
        print(plain(line))
    for name in contents.files:
        print(plain(f"wrote {folder / name}"))
    return 0
