"""Lists the parts of EasyBuild's API that torchhooks relies on. This module can be imported without them."""

from functools import cache

from ..building.requirements import lacking, look_up
from ..findings.fault import Fault

_BLOCK = "easybuild.framework.easyblock:EasyBlock."
_EXTENSION = "easybuild.framework.extension:Extension."
_SUPPORTED = "4.9 to 5.4"

# If one of these is missing, the adapter cannot even be imported.
_ESSENTIAL = dict.fromkeys(
    (
        "easybuild.tools.config:build_option",
        "easybuild.tools.config:log_path",
        "easybuild.tools.filetools:det_lock_path",
        "easybuild.framework.easyconfig.easyconfig:ActiveMNS",
        "easybuild.framework.easyconfig.easyconfig:EasyConfig.get_ref",
    ),
    "all of its work",
)
_METHODS = {
    _BLOCK + "run_step": "explaining a failure",
    _BLOCK + "prepare_step": "the cures and every check",
    _BLOCK + "sanity_check_step": "the final audit",
    _BLOCK + "skip_step": "setting the permissions under --module-only",
    _BLOCK + "make_builddir": "resuming",
    _BLOCK + "cleanup_step": "archiving the patches",
    "easybuild.tools.testing:create_test_report": "the section in the test report",
    _BLOCK + "load_fake_module": "the audits",
    _BLOCK + "make_module_footer": "the audit of the dependencies",
    _BLOCK + "load_module": "the audit under --sanity-check-only",
    _BLOCK + "init_ext_instances": "the cures and checks of extensions",
    **{f"{_BLOCK}{step}_step": f"the cures in the {step} step" for step in ("configure", "build", "test", "install")},
    f"{_EXTENSION}pre_install_extension|{_EXTENSION}prerun": "the audit after each extension",
    f"{_EXTENSION}post_install_extension|{_EXTENSION}postrun": "the audit after each extension",
}


@cache
def is_usable() -> bool:
    return all(map(look_up, _ESSENTIAL))


@cache
def what_is_lacking() -> list[Fault]:
    version = look_up("easybuild.tools.version:VERSION")
    return lacking(f"EasyBuild {version}", _SUPPORTED, {**_ESSENTIAL, **_METHODS})
