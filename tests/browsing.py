"""Headless browsers that resolve no host name, and what a user does in them."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

import provision


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags = [*flags.split(), "host-resolver-rules=MAP * ~NOTFOUND"]
    if os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def firefox():
    programs, options = provision.firefox() / "env/bin", webdriver.FirefoxOptions()
    options.binary_location = str(programs / "FirefoxApp/firefox")
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)
    options.set_preference("network.proxy.type", 0)
    return webdriver.Firefox(options, webdriver.FirefoxService(str(programs / "geckodriver")))


def shown(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.offsetParent).map(e => e.textContent)"
    return browser.execute_script(script, selector)


def copied(browser):
    """Presses Copy, and returns what is then pasted into another page."""
    browser.find_element(By.ID, "copy").click()
    assert shown(browser, "#copy") == ["Copied"]
    browser.get("data:text/html,<textarea></textarea>")
    field = browser.find_element(By.TAG_NAME, "textarea")
    ActionChains(browser).click(field).key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).perform()
    return field.get_property("value")
