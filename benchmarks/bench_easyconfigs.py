"""Parses, with the hooks on, every EasyBuild easyconfig that names PyTorch and 500 others, and plans those in scope.

No module is loaded and no source is unpacked, so each build is taken to have CUDA sources: the worst case.
"""

import os
import random
import re
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from small_site import LMOD
from torchhooks.findings import errors_in
from torchhooks.prepare import prepare
from torchhooks.shipped import shipped_path


def main(scratch):
    os.environ["PATH"] += f":{LMOD}:{Path(sys.executable).parent}"
    os.environ["EASYBUILD_ALLOW_USE_AS_ROOT_AND_ACCEPT_CONSEQUENCES"] = "1"
    from easybuild.framework.easyconfig.easyconfig import EasyConfig
    from easybuild.tools.options import set_up_configuration

    from torchhooks.easybuild import hooks, recipe

    options = [f"--prefix={scratch}", f"--hooks={shipped_path('hooks')}", "--cuda-compute-capabilities=8.0,9.0"]
    set_up_configuration(
        args=[*options, "--ignore-osdeps", "--silence-deprecation-warnings=easyconfig,toolchain"], silent=True
    )
    paths = sorted(Path(sys.prefix).glob("easybuild/easyconfigs/?/*/*.eb"))
    mentions = [path for path in paths if re.search(r"""['"](PyTorch[\w-]*|torch\w*)['"]""", path.read_text())]
    others = random.Random(1).sample(sorted(set(paths) - set(mentions)), 500)
    counts = Counter()
    for path in mentions + others:
        cfg = EasyConfig(str(path), validate=False)
        before = repr(cfg.asdict())
        hooks.parse_hook(cfg)
        in_scope = recipe.names_torch(cfg)
        counts["name PyTorch directly" if in_scope else "do not"] += 1
        notes = set()
        for build, settings in recipe.stated_builds(cfg) if in_scope or path in mentions else ():
            findings = prepare(replace(build, cuda_sources=["assumed.cu"]), settings).cuda.findings
            notes |= {f"{build.name}: {finding.summary}" for finding in errors_in(findings)}
            counts["plans"] += 1
            counts["plans with a warning"] += any(finding.severity == "warning" for finding in findings)
        counts["changed"] += repr(cfg.asdict()) != before
        for note in sorted(notes):
            print(f"refused: {path.name}: {note}", flush=True)
    print(dict(counts))
