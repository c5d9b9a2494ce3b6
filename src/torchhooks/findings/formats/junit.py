"""A site's report as JUnit XML: one case for each module, in each partition."""

from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..report import Finding, Report
from ..wording.phrases import plain
from .text import render_finding

_TAGS = {"broken": "failure", "unloadable": "failure", "unchecked": "error"}


def render_junit(report: Report) -> str:
    """Renders the report. With a baseline, a module that was already broken counts as skipped."""
    causes: dict[str, list[tuple[Finding, str]]] = {}
    for finding in report.findings:
        text = render_finding(finding)
        for name in finding.extra["affects"]:
            causes.setdefault(name, []).append((finding, text))
    suites = Element("testsuites")
    suite = SubElement(suites, "testsuite", name="torchhooks site")
    listed = {module["name"] for module in report.extra["modules"]}
    vanished: list[dict[str, Any]] = [{"name": name, "status": "broken"} for name in causes if name not in listed]
    for module in [*report.extra["modules"], *vanished]:
        name = module["name"]
        for partition, status in module.get("partitions", {"": module["status"]}).items():
            own = [cause for cause in causes.get(name, []) if partition in cause[0].extra.get("partitions", [""])]
            case = SubElement(suite, "testcase", classname=plain(f"modules.{partition}".rstrip(".")), name=plain(name))
            if status != "ok":
                is_new = any(name in finding.extra.get("newly_affects", [name]) for finding, _ in own)
                message = plain(own[0][0].summary) if own else f"{status}, and waived"
                message = "the site withholds this module" if status == "skipped" else message
                result = SubElement(case, _TAGS.get(status, "skipped") if is_new else "skipped", message=message)
                result.text = "\n\n".join(text for _, text in own)
    suite.set("tests", str(len(suite)))
    if report.skipped:
        SubElement(suite, "system-out").text = "\n".join(f"skipped: {plain(text)}" for text in report.skipped)
    for key, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(key, str(len(suite.findall(f"testcase/{tag}"))))
    indent(suites)
    return str(tostring(suites, "us-ascii", xml_declaration=True), "ascii")
