"""The page of `site`, in headless Chromium."""

import os
import re
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import hip
from decayed_site import make_decayed_site
from lab import Lab, cli, write
from module_site import ModuleSite
from torchhooks import Report
from torchhooks.findings.formats.page import render_page

ODD = "<img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in [*flags.split(), "host-resolver-rules=MAP * ~NOTFOUND", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("page"))
    variables, site = make_decayed_site(lab.home), ModuleSite(lab)
    hip.with_clang(lab, "apps/kernels/1/lib/libkernels.so", "gfx90a")
    site.program("odd/1", "", lab.library(f"away/lib{ODD}.so"))
    site.module("kernels/1")
    own = hip.with_clang(lab, "apps/solver/1/lib/libown.so", "gfx90a gfx942")
    site.program("solver/1", "", own, lab.home / "apps/kernels/1/lib/libkernels.so")
    site.module("solver/1", "kernels/1")
    site.library("untidy/1", "libuntidy.so", "", "-Wl,-rpath,lib")
    site.module("untidy/1")
    site.module("odd/1")
    html = cli("site", "--format=html", "--amdgpu=gfx90a,gfx942", **variables).stdout
    return write(lab.home / "site.html", html).as_uri()


def shown(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.offsetParent).map(e => e.textContent)"
    return browser.execute_script(script, selector)


def test_it_leads_with_the_widest_cause_and_keeps_names_as_text(browser, page):
    browser.get(page)
    counts = [int(each.split()[0]) for each in shown(browser, ".cause .count")]
    assert counts == sorted(counts, reverse=True) and counts[0] == 7
    assert browser.find_element(By.CSS_SELECTOR, ".cause svg .origin text").text == "HDF5/1.14"
    assert any(ODD in each for each in shown(browser, "summary")) and "modules" in browser.title
    assert not browser.find_elements(By.CSS_SELECTOR, "img, link, [src]") and browser.get_log("browser") == []


def test_search_and_filters_by_keyboard(browser, page):
    browser.get(page)
    ActionChains(browser).send_keys("/", "LIBSSL").perform()
    assert shown(browser, "tbody th") == ["Qt/6.7", "cURL/8.7", "git/2.45"] and len(shown(browser, ".cause")) == 1
    ActionChains(browser).send_keys(Keys.BACKSPACE * 6, Keys.TAB, "unloadable").perform()
    assert shown(browser, "tbody th") == ["GROMACS/2024"]
    ActionChains(browser).send_keys(Keys.TAB * 3, Keys.ENTER).perform()
    WebDriverWait(browser, 20).until(lambda _: len(shown(browser, "tbody th")) == 20)
    Select(browser.find_element(By.ID, "gpu")).select_by_visible_text("gfx942")
    assert (shown(browser, "tbody th"), shown(browser, ".gpu")) == (["kernels/1", "solver/1"], ["runs", "no code"] * 2)


def test_it_says_how_it_was_made(browser, page):
    browser.get(page)
    assert re.match(r"Made 20.* on \S+ by torchhooks \d.* all modules, with --amdgpu", shown(browser, "#made")[0])


def test_the_address_holds_the_filters_and_back_works(browser, page):
    browser.get(page)
    everything = shown(browser, "tbody th")
    browser.find_element(By.CSS_SELECTOR, ".cause dl .trace").click()
    assert browser.current_url.endswith("#cause=undefined-symbol-HDF5-1.14") and len(shown(browser, "tbody th")) == 7
    browser.find_element(By.ID, "search").send_keys("netcdf")
    address, narrowed = browser.current_url, shown(browser, "tbody th")
    browser.back(), browser.back()
    assert shown(browser, "tbody th") == everything
    browser.get("about:blank"), browser.get(address)
    assert shown(browser, "tbody th") == narrowed


def test_search_finds_symbols_and_puts_the_exact_module_first(browser, page):
    browser.get(f"{page}#search=HDF5/1.14")
    assert shown(browser, "tbody th")[0] == "HDF5/1.14" and len(shown(browser, "tbody th")) == 8
    symbol = browser.find_element(By.CSS_SELECTOR, ".cause").get_attribute("data-words").split()[-1]
    browser.get(f"{page}#search={symbol}")
    assert "netCDF/4.9" in shown(browser, "tbody th")


def test_a_warning_leads_to_its_modules_and_a_shortened_list_opens(browser, page):
    browser.get(page)
    rest = browser.find_element(By.CSS_SELECTOR, ".cause .rest")
    closed = rest.size["width"]
    rest.find_element(By.TAG_NAME, "summary").click()
    assert rest.text.startswith("and 1 more") and rest.get_attribute("open") and rest.size["width"] >= closed
    browser.find_element(By.CSS_SELECTOR, ".warning[data-name*=untidy] > summary").click()
    browser.find_element(By.CSS_SELECTOR, ".warning[data-name*=untidy] .trace").click()
    assert shown(browser, "tbody th") == ["untidy/1"]


def test_the_commands_can_be_copied_and_the_picture_marks_the_same_modules(browser, page):
    browser.get(page)
    browser.find_element(By.ID, "copy").click()
    assert shown(browser, "#copy") == ["Copied"]
    red = {each.get_attribute("textContent") for each in browser.find_elements(By.CSS_SELECTOR, "svg .rebuild text")}
    assert {"h5py/3.11", "netCDF/4.9"} <= red and all(name in shown(browser, "#commands")[0] for name in red)


def test_on_a_phone_nothing_is_hidden_without_a_sign(browser, page):
    metrics = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        browser.get("about:blank"), browser.get(page)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
        cut = "return [...document.querySelectorAll('.wide')].filter(e => e.scrollWidth > e.clientWidth).length"
        assert browser.execute_script(cut) == len(browser.find_elements(By.CSS_SELECTOR, ".hint:not([hidden])")) > 0
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_five_thousand_modules_are_shown_a_few_at_a_time(browser, tmp_path):
    rows = [{"name": f"m{number}/1", "status": "ok", "gpus": {}, "built_for": []} for number in range(5000)]
    browser.get(write(tmp_path / "large.html", render_page(Report(extra={"modules": rows, "gpus": []}))).as_uri())
    assert len(shown(browser, "tbody tr")) == 200 and "after 200 of 5000" in shown(browser, "#cut")[0]
    browser.find_element(By.ID, "more").click()
    assert len(shown(browser, "tbody tr")) == 1200
    browser.find_element(By.ID, "search").send_keys("m4999")
    assert shown(browser, "tbody th") == ["m4999/1"]
