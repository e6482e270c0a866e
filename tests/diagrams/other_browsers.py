"""The page of a run in real Firefox and WebKit: `make test-browsers`. The models are scripted."""

import shutil
from pathlib import Path

import pytest
from bootstrap.install import private_install
from kit import THREAD, add, call, glassloop
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from glassloop import ScriptedModel, as_tool, create_agent, open_checkpointer

MARKUP = '</script><img src="missing.png" onerror="document.title=1"> Needle'


def program(name):
    return shutil.which(name) or pytest.fail(f"This needs {name} on PATH: see CONTRIBUTING.md.")


def firefox():
    """Selenium would download a driver or a browser whose path it is not given."""
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr")
    options.set_preference("network.dns.disabled", True)
    folder = private_install("geckodriver", "geckodriver", "https://github.com/mozilla/geckodriver")
    return webdriver.Firefox(options, webdriver.FirefoxService(str(folder / "geckodriver")))


def webkit():
    service = webdriver.WebKitGTKService(program("WebKitWebDriver"))
    options = webdriver.WebKitGTKOptions()
    options.binary_location = str(max(Path("/usr/lib").glob("*/webkit2gtk-*/MiniBrowser")))
    options.add_argument("--automation")
    return webdriver.WebKitGTK(options, service)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    clerk = create_agent(ScriptedModel([call("add", a=1, b=2), MARKUP]), [add], name="clerk")
    model = ScriptedModel([call("clerk", task="Add."), "Three."])
    with open_checkpointer(folder / "t.db") as saver:
        create_agent(model, [as_tool(clerk)], checkpointer=saver).invoke("Go.", THREAD)
    glassloop("view", "--db", folder / "t.db", "-o", folder / "run.html")
    return (folder / "run.html").as_uri()


@pytest.mark.parametrize("start", [firefox, webkit])
def test_the_page_draws_and_takes_clicks_keys_and_a_search(start, page):
    def each(selector, expression="one.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map(one => {expression})"
        return browser.execute_script(script, selector)

    def press(*keys):
        ActionChains(browser).send_keys(*keys).perform()

    with start() as browser:
        browser.set_window_size(1280, 900)
        browser.get(page)
        browser.execute_script("window.faults = []; window.onerror = (m) => window.faults.push(m)")
        assert browser.switch_to.active_element.get_property("id") == "steps"  # the script's end
        assert each("#picture svg", "one.getBoundingClientRect().height > 100") == [True]
        assert len(each(".row:not([hidden])")) == 8

        browser.find_elements("css selector", ".row")[5].click()
        assert (each("#detail h2 > bdi"), each("#detail .code")) == (["add"], ["3"])
        press("/", "needle", Keys.ENTER)
        assert (each("mark:focus"), each("img")) == (["Needle"], [])
        assert MARKUP in each("#detail")[0]

        press(Keys.ESCAPE, Keys.ESCAPE, Keys.END, "kj" * 60, Keys.HOME)  # as a held key does
        WebDriverWait(browser, 60).until(lambda _: browser.current_url.endswith("#turn-1"))
        assert browser.execute_script("return window.faults") == []
