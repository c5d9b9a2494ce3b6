"""The page of `site`, in headless Chromium and Firefox."""

import base64
import io
import re

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import hip
import provision
from browsing import chromium, copied, firefox, shown
from decayed_site import make_decayed_site
from lab import Lab, cli, write
from module_site import ModuleSite
from torchhooks import Report
from torchhooks.findings.formats.page import render_page

ODD = "<img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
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


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """The pages of two nights. The baseline lacks WRF, and on the first night so does the site, with Qt and git."""
    lab = Lab(tmp_path_factory.mktemp("nights"))
    variables, site, baseline = make_decayed_site(lab.home), ModuleSite(lab), lab.home / "baseline.json"
    site.program("late/1", "", lab.library("away/liblate.so")), site.module("late/1")

    def page_without(*names, options):
        files = {site.file(name): site.file(name).read_text() for name in names}
        for file in files:
            file.unlink()
        html = cli("site", "--format=html", *options, **variables).stdout
        for file, text in files.items():
            file.write_text(text)
        return write(lab.home / f"without{len(names)}.html", html).as_uri()

    return {
        "first": page_without("WRF/4.6", "Qt/6.7", "git/2.45", options=[]),
        "baseline": page_without("WRF/4.6", "late/1", options=["--report", baseline]),
        "later": page_without("late/1", options=["--baseline", baseline]),
        "last": page_without(options=["--baseline", baseline]),
    }


@pytest.fixture
def large_page(tmp_path):
    def make(count):
        rows = [{"name": f"m{number}/1", "status": "ok", "gpus": {}, "built_for": []} for number in range(count)]
        return write(tmp_path / "large.html", render_page(Report(extra={"modules": rows, "gpus": []}))).as_uri()

    return make


def choose_cause(browser, words):
    causes = Select(browser.find_element(By.ID, "cause"))
    causes.select_by_visible_text(next(option.text for option in causes.options if words in option.text))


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
    browser.find_element(By.CSS_SELECTOR, ".warning[data-name*=unsafe-rpath] > summary").click()
    browser.find_element(By.CSS_SELECTOR, ".warning[data-name*=unsafe-rpath] .trace").click()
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
        scrolled = """const box = document.querySelector('#modules .wide'); box.scrollLeft = 9999;
            return [box.scrollLeft, box.querySelector('tbody th').getBoundingClientRect().left - box.offsetLeft]"""
        distance, place_of_the_name = browser.execute_script(scrolled)
        assert distance > 100 and abs(place_of_the_name) < 2
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_five_thousand_modules_are_shown_a_few_at_a_time(browser, large_page):
    browser.get(large_page(5000))
    assert len(shown(browser, "tbody tr")) == 200 and "after 200 of 5000" in shown(browser, "#cut")[0]
    browser.find_element(By.ID, "more").click()
    assert len(shown(browser, "tbody tr")) == 1200 and browser.switch_to.active_element.text.startswith("m200/1")
    browser.find_element(By.ID, "search").send_keys("m4999")
    assert shown(browser, "tbody th") == ["m4999/1"]


@pytest.mark.parametrize("start", [chromium, firefox])
def test_copy_gives_the_commands_of_the_chosen_cause_and_says_so(start, page):
    with start() as browser:
        browser.get(page)
        assert shown(browser, ".scope")[0].startswith("For the whole site: 7 modules, ")
        assert "Qt/6.7" in copied(browser)
        browser.get(page)
        choose_cause(browser, "HDF5")
        assert shown(browser, ".scope")[0].strip() == "For this cause: 2 modules, h5py/3.11, netCDF/4.9"
        assert copied(browser).strip() == "# by hand: h5py/3.11, netCDF/4.9"
        browser.get(page)
        choose_cause(browser, "unsafe-rpath")
        assert shown(browser, ".scope, #copy") == ["For this cause: nothing to rebuild."]


def test_what_is_new_comes_first_with_its_own_count_and_filter(browser, nights):
    browser.get(nights["later"])
    assert shown(browser, "header div[id]")[0].strip() == "New since the baseline: 1 module, WRF/4.6"
    assert shown(browser, ".cause .new") == ["1 new"] and shown(browser, ".newly")[0].strip() == "WRF/4.6"
    browser.get(nights["last"])  # the cause of late/1 is the narrowest
    assert shown(browser, ".cause strong")[:2] == shown(browser, ".cause[open] strong") == ["HDF5/1.14", "late/1"]
    browser.find_element(By.CSS_SELECTOR, "#news a").click()
    assert shown(browser, "tbody th") == ["WRF/4.6", "late/1"] and len(shown(browser, ".cause")) == 2


def test_a_library_gone_from_the_system_has_its_remedies_joined(browser, page):
    browser.get(f"{page}#search=libssl11")
    assert re.search(r"install .*; or else rebuild Qt/6.7, cURL/8.7", shown(browser, ".cause dd")[-1])
    assert "Where the fix below is a rebuild" in shown(browser, "figcaption")[0]


def test_a_link_lasts_when_more_modules_share_the_cause(browser, nights):
    browser.get(nights["first"])
    browser.find_element(By.XPATH, "//tr[th='cURL/8.7']//a").click()
    assert shown(browser, "tbody th") == ["cURL/8.7"]
    browser.get(f"{nights['later']}#{browser.current_url.partition('#')[2]}")
    assert shown(browser, "tbody th") == ["Qt/6.7", "cURL/8.7", "git/2.45"] and not shown(browser, "#stale")


@pytest.mark.parametrize("wish", ["cause=mended-long-ago", "status=skipped", "gpu=9.0"])
def test_a_link_to_what_the_report_lacks_says_so(browser, nights, wish):
    browser.get(f"{nights['later']}#{wish}")
    assert wish.replace("=", " ") in shown(browser, "#stale")[0].lower()
    browser.find_element(By.CSS_SELECTOR, "[type=reset]").click()
    WebDriverWait(browser, 20).until(lambda _: not shown(browser, "#stale"))


def test_the_first_click_after_a_search_counts_and_keeps_the_focus(browser, page):
    browser.get(page)
    browser.find_element(By.ID, "search").send_keys("wrf")
    browser.find_element(By.XPATH, "//tr[th='WRF/4.6']//a").click()
    assert "#cause=" in browser.current_url and len(shown(browser, "tbody th")) == 7
    assert browser.switch_to.active_element.tag_name == "summary" and "HDF5" in browser.switch_to.active_element.text


def test_the_search_knows_a_cards_libraries_and_takes_a_status_as_a_whole(browser, page):
    browser.get(f"{page}#search=libgdal.so")
    assert len(shown(browser, ".cause")) == 1 and "GDAL/3.9" in shown(browser, "tbody th")
    browser.get(f"{page}#search=ok")
    assert set(shown(browser, "tbody th + td")) == {"ok"}


def test_warnings_are_counted_named_and_can_be_filtered(browser, page):
    browser.get(page)
    named = shown(browser, ".warning strong")
    assert shown(browser, "h1")[0].endswith(f"; {len(named)} warnings") and "untidy/1" in named
    Select(browser.find_element(By.ID, "status")).select_by_visible_text("with a warning")
    assert set(shown(browser, "tbody th")) == set(", ".join(named).split(", "))


def test_no_gpu_cell_is_blank(browser, page):
    for module, words in (("zlib", "none of its own"), ("GROMACS", "unchecked")):
        browser.get(f"{page}#search={module}")
        assert shown(browser, ".gpu") == [words, words]


def test_a_print_has_the_folded_fixes_and_every_row(browser, page, large_page, monkeypatch):
    monkeypatch.syspath_prepend(provision.wheel("pypdf"))
    from pypdf import PdfReader

    def printed(address):
        browser.get("about:blank"), browser.get(address)
        pages = PdfReader(io.BytesIO(base64.b64decode(browser.print_page()))).pages
        return "".join("".join(sheet.extract_text() for sheet in pages).split())

    assert "installFFTW/3.3again" in printed(page) and len(shown(browser, ".cause[open]")) == 3
    assert "m249/1" in printed(large_page(250)) and len(shown(browser, "tbody tr")) == 200
