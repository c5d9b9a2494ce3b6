"""Parses, with the hooks on, every EasyBuild easyconfig that depends on PyTorch, and 500 others.

No module is loaded and no source is downloaded, as in a site's first preflight.
"""

import functools
import os
import random
import re
import sys
from collections import Counter
from pathlib import Path

from small_site import LMOD
from torchhooks.building.preflight.sources import foresee_source
from torchhooks.findings.report import errors_in
from torchhooks.shipped import shipped_path


def gcc_of(easyconfig):
    from easybuild.framework.easyconfig.easyconfig import get_toolchain_hierarchy

    levels = get_toolchain_hierarchy(easyconfig["toolchain"])
    return next((each["version"] for each in levels if each["name"] == "GCCcore"), None)


def main(scratch):
    os.environ["PATH"] += f":{LMOD}:{Path(sys.executable).parent}"
    os.environ["EASYBUILD_ALLOW_USE_AS_ROOT_AND_ACCEPT_CONSEQUENCES"] = "1"
    from easybuild.framework.easyblock import get_easyblock_instance
    from easybuild.framework.easyconfig.easyconfig import EasyConfig
    from easybuild.tools.options import set_up_configuration

    from torchhooks.easybuild import hooks, recipe
    from torchhooks.easybuild.layers import layered

    options = [f"--prefix={scratch}", f"--hooks={shipped_path('hooks')}", "--cuda-compute-capabilities=8.0,9.0"]
    set_up_configuration(
        args=[*options, "--ignore-osdeps", "--silence-deprecation-warnings=easyconfig,toolchain"], silent=True
    )
    texts = {path: path.read_text() for path in sorted(Path(sys.prefix).glob("easybuild/easyconfigs/?/*/*.eb"))}
    parse = functools.cache(lambda path: EasyConfig(str(path), validate=False))

    # Parsing all takes a quarter of an hour, so only files that mention a name in scope are asked.
    in_scope, modules, names = set(), set(), {"PyTorch", "torch"}
    while names:
        mention = re.compile(rf"""['"]({"|".join(map(re.escape, names))})['"]""")
        asked = [path for path, text in texts.items() if path not in in_scope and mention.search(text)]
        found = [
            path
            for path in asked
            if recipe.names_torch(parse(path))
            or modules & {each["full_mod_name"] for each in parse(path).dependencies()}
        ]
        in_scope.update(found)
        modules |= {parse(path).full_mod_name for path in found}
        names = {parse(path).name for path in found}

    counts = Counter({"in scope": len(in_scope)})
    for path in sorted(in_scope):
        block = get_easyblock_instance({"ec": EasyConfig(str(path), validate=False)})
        block.close_log()
        for source in recipe.stated_sources(block):
            settings, gcc = layered(source.layers), gcc_of(parse(path))
            environment = {"EBVERSIONGCCCORE": gcc} if gcc else {}
            build = recipe.stated_build(source.cfg, source.name, source.version, source.options, settings, environment)
            forecast = foresee_source(build, settings, "the source")
            findings = forecast.findings
            counts["plans with a change"] += bool(forecast.all_changes)
            counts["plans that stop if nvcc runs"] += any("is stopped" in each for each in forecast.unknown)
            for finding in findings:
                if finding.code == "toolchain-too-old":
                    print(f"warned: {path.name}: {finding.summary}")
            counts["plans"] += 1
            counts["plans with a warning"] += any(finding.severity == "warning" for finding in findings)
            for finding in errors_in(findings):
                counts["refused"] += 1
                print(f"refused: {path.name}: {finding.summary}")
    for path in random.Random(1).sample(sorted(texts.keys() - in_scope), 500):
        before = repr(parse(path).asdict())
        hooks.parse_hook(parse(path))
        counts["others unchanged"] += repr(parse(path).asdict()) == before and not recipe.names_torch(parse(path))
    print(dict(counts))
