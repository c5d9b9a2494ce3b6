"""A dependency is rebuilt under real `eb`, which breaks torch software. The page's commands then mend it."""

import json
import sys

from selenium.webdriver.common.by import By

from browsing import chromium, copied
from cmake_project import ops
from easybuild_site import HOOKS, add_cmake_source, assert_built, easyconfig, stocked_site
from lab import run, write
from module_site import lmod


def test_the_hooks_warn_and_the_printed_commands_mend_the_site(lab, standins):
    site = stocked_site(lab.home / "site", standins)
    site.environment.update(lmod(), XDG_CACHE_HOME=str(lab.home / "cache"), EB_PYTHON=sys.executable)

    def install_base(release):
        body = f"add_library(base SHARED ops.cpp)\nset_target_properties(base PROPERTIES SOVERSION {release})\n"
        sources = add_cmake_source(site, "base", ops("m") + body + "install(TARGETS base DESTINATION lib)\n", "")
        return site.eb(easyconfig(site, "CMakeMake", "base", sources=sources, dependencies=[]), HOOKS, "--rebuild")

    assert_built(install_base(1))
    patch = write(site.home / "own.patch", "--- a/CMakeLists.txt\n+++ b/CMakeLists.txt\n@@ -0,0 +1 @@\n+# patched\n")
    sources = add_cmake_source(site, "user", ops("-Wl,--no-as-needed base"), "")
    dependencies = [("PyTorch", "2.6.0"), ("base", "1.0")]
    recipe = easyconfig(site, "CMakeMake", "user", sources=sources, dependencies=dependencies, patches=[patch.name])
    assert_built(site.eb(recipe, HOOKS))
    assert "depends on this package" not in install_base(1).stdout
    recipe.unlink(), patch.unlink()  # the copies in the prefix are now the only ones

    rebuilt = install_base(2)
    assert_built(rebuilt)
    assert "warning[missing-library]: installed software that depends on this package" in rebuilt.stdout
    (command,) = json.loads(site.torchhooks("site", "user", "--format=json").stdout)["commands"]
    assert command in rebuilt.stdout
    page = write(lab.home / "site.html", site.torchhooks("site", "user", "--format=html").stdout)
    with chromium() as browser:
        browser.get(page.as_uri())
        browser.find_element(By.CSS_SELECTOR, "tbody a").click()
        pasted = copied(browser)
    assert pasted.strip() == command
    assert run("bash", "-ec", pasted, cwd=lab.home, **site.environment).returncode == 0
    assert site.torchhooks("site", "user").returncode == 0
    assert all((site.home / "software/user/1.0/easybuild" / name).exists() for name in ("user-1.0.eb", "own.patch"))
