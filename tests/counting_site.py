"""The counting project of counting.py as an EasyBuild package."""

import json
import stat
from pathlib import Path

import provision
from counting import Counting, resume_line
from easybuild_site import HOOKS, easyconfig, make_site
from lab import WITHOUT_PRIVILEGES, write

_OWN_OF_A_RUN = (".log", "_test_report.md", ".env", "-easybuild-devel", "torchhooks-report.json")


class CountingSite:
    def __init__(self, home, release="5.4"):
        self.site, self.project = make_site(home / "site", release), Counting(home)
        self.site.add_module("Python", "3", provision.plain_python())
        self.site.add_module("PyTorch", "2.6.0", home / "no-torch")
        self.site.add_module("Counter", "1", self.project.prefix)
        self.site.environment["EB_PYTHON"] = str(self.site.eb_python)
        self.hooks = HOOKS

    def recipe(self, easyblock="CMakeNinja", name="many", **parameters):
        self.site.add_source(self.project.source, f"{name}-1.0")
        jobs = {"maxparallel": 1, "builddependencies": [("Counter", "1")]}
        return easyconfig(self.site, easyblock, name, **{"sources": [f"{name}-1.0.tar.gz"], **jobs, **parameters})

    def patch(self, name, file, old, new):
        """A patch that replaces the first line of a file, or one that does not fit."""
        second = (self.project.source / file).read_text().splitlines()[1:2]
        lines = [
            f"--- a/{file}",
            f"+++ b/{file}",
            f"@@ -1,{1 + len(second)} +1,{1 + len(second)} @@",
            f"-{old}",
            f"+{new}",
        ]
        write(self.site.home / "sources" / name, "\n".join([*lines, *(f" {line}" for line in second), ""]))
        return name

    def shell(self, *command, **variables):
        words = list(map(str, [*WITHOUT_PRIVILEGES, *command]))  # so that read-only means it
        result = self.site._run(words, **{name: str(value) for name, value in variables.items()})
        assert "internal-error" not in result.stdout, result.stdout
        return result, self.project.take()

    def eb(self, *arguments, **variables):
        return self.shell(Path(self.site.eb_python).with_name("eb"), HOOKS, *arguments, **variables)

    def resume(self, failed, **variables):
        return self.shell("sh", "-c", resume_line(failed.stdout), **variables)

    def installed(self, name="many"):
        """What a fresh build and a resumed one must agree on."""
        prefix = self.site.home / f"software/{name}/1.0"
        paths = [path for path in (prefix, *prefix.rglob("*")) if not path.name.endswith(_OWN_OF_A_RUN)]
        record = json.loads((prefix / "easybuild/torchhooks-report.json").read_text())
        del record["seconds"]
        return {
            "files": {
                str(path): (stat.filemode(path.lstat().st_mode), path.lstat().st_gid, _content(path))
                for path in paths
                if "/reprod" not in str(path)
            },
            "module": self.site.module_file(name).read_text(),
            "record": record,
        }


def _content(path):
    return path.read_bytes() if path.is_file() and not path.name.endswith((".pyc", "RECORD", ".json")) else None
