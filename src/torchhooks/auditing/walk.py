"""Finds the files worth opening below the audited paths, without a stat for each."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

# Opening a file is the dear part on a network file system. Anything not listed here is opened.
_NEVER_ELF = frozenset(
    ["py", "pyc", "pyi", "pyx", "pxd", "pxi", "typed", "h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "ipp", "tcc", "c", "cc", "cpp", "cxx", "f", "f90", "pyf", "mod", "a", "o", "la", "pc", "cmake", "txt", "md", "rst", "html", "css", "js", "map", "json", "jsonl", "yaml", "yml", "toml", "cfg", "ini", "xml", "csv", "tsv", "pth", "proto", "td", "in", "tmpl", "jinja", "png", "jpg", "jpeg", "gif", "svg", "ico", "pdf", "ttf", "otf", "woff", "woff2", "wav", "gz", "bz2", "xz", "zip", "tar", "whl", "npy", "npz", "pkl", "mat", "pt", "bc", "ptx", "cubin", "qml", "qm", "mo", "po", "tcl", "msg", "enc", "pl", "pm", "lua", "sh", "log", "eb", "patch", "debug"]
)
_NO_ELF_BELOW = ("__pycache__", ".dist-info", ".egg-info", ".git")


@dataclass
class Inventory:
    files: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    cuda_sources: set[str] = field(default_factory=set)  # base names
    unreadable: dict[str, str] = field(default_factory=dict)

    def add_tree(self, top: str) -> None:
        """Links to folders are not followed, so there is no loop to fall into."""
        folders = [top]
        while folders:
            folder = folders.pop()
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        name = entry.name
                        if entry.is_dir(follow_symlinks=False):
                            if not name.endswith(_NO_ELF_BELOW):
                                folders.append(entry.path)
                            continue
                        _, dot, suffix = name.rpartition(".")
                        if dot and suffix in _NEVER_ELF:
                            continue
                        if dot and suffix == "cu":
                            self.cuda_sources.add(name)
                        elif entry.is_symlink():
                            self.links.append(entry.path)
                        elif entry.is_file(follow_symlinks=False):
                            self.files.append(entry.path)
            except OSError as error:
                self.unreadable[folder] = (error.strerror or "").lower()
        self.files.sort()
        self.links.sort()
