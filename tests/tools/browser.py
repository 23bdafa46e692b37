"""Drives the kiosk page in headless Chromium, which can reach nothing but the loopback address."""

import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from server import wait_until

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
SCREENS = [(480, 800), (800, 480), (600, 1024), (1280, 800)]

# Describes each of the elements that the selector finds and that is displayed. It is "reachable"
# if a tap lands on it near each of its sides: it is on the screen, and nothing covers it.
BOXES = """
return [...document.querySelectorAll(arguments[0])].filter((e) => e.offsetParent).map((e) => {
  const box = e.getClientRects()[0];
  const [x, y] = [box.left + box.width / 2, box.top + box.height / 2];
  const points = [[x, box.top + 2], [x, box.bottom - 2], [box.left + 2, y], [box.right - 2, y]];
  const reachable = points.every((point) => e.contains(document.elementFromPoint(...point)));
  return {...box.toJSON(), name: e.id || e.textContent, reachable};
});
"""

# The page's questions go to `window.asked` and not to the server, and sendChunk(...) replies.
REPLIES_BY_HAND = """
const send = window.fetch;
window.asked = [];
window.fetch = async (path, options) => {
  if (!path.endsWith("completions")) return send(path, options);
  window.asked.push(JSON.parse(options.body).messages);
  const start = (stream) => {
    window.sendChunk = (data) => stream.enqueue(new TextEncoder().encode(`data: ${data}\\n\\n`));
    options.signal.onabort = () => stream.error(options.signal.reason);
  };
  return new Response(new ReadableStream({start}));
};
"""


class Page:
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = CHROMIUM
        # Its sandbox does not start as root.
        for flag in (
            "headless",
            "no-sandbox",
            "disable-gpu",
            "disable-dev-shm-usage",
            "no-proxy-server",
        ):
            options.add_argument(f"--{flag}")
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(DRIVER))
        self.run = self.driver.execute_script
        self.command = self.driver.execute_cdp_cmd

    def __getitem__(self, name):
        return self.driver.find_element(By.ID, name)

    def open(self, url, state="ready", screen=(1280, 800)):
        self.driver.get("about:blank")
        self.driver.get_log("browser")
        self.resize(screen)
        self.driver.get(url)
        self.wait_for(state)

    def resize(self, screen):
        size = {"width": screen[0], "height": screen[1], "deviceScaleFactor": 1, "mobile": False}
        self.command("Emulation.setDeviceMetricsOverride", size)

    def wait_for(self, state):
        wait_until(lambda: self.run("return document.body.dataset.state") == state)

    def press(self, label):
        """Taps the button with this text or label."""
        path = f'//button[text()="{label}" or @aria-label="{label}"]'
        self.tap(self.driver.find_element(By.XPATH, path))

    def tap(self, element):
        """With a finger, which unlike a mouse moves the focus only as it lifts."""
        x, y = self.run(
            """arguments[0].scrollIntoView({block: "nearest"});
            const box = arguments[0].getBoundingClientRect();
            window.tapped = null;
            addEventListener("click", (e) => (window.tapped = arguments[0].contains(e.target)),
                             {once: true, capture: true});
            return [box.left + box.width / 2, box.top + box.height / 2];""",
            element,
        )
        for kind, points in (("touchStart", [{"x": x, "y": y}]), ("touchEnd", [])):
            self.command("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        wait_until(lambda: self.run("return window.tapped") is not None)
        assert self.run("return window.tapped"), "the tap landed on something else"

    def ask(self, text, state="ready"):
        self["question"].send_keys(text)
        self.tap(self["ask"])
        self.wait_for(state)

    def reply_by_hand(self):
        self.run(REPLIES_BY_HAND)

    def send_chunk(self, content="", last=False, **fields):
        chunk = {"choices": [{"delta": {"content": content}}], **fields}
        self.run("sendChunk(arguments[0])", json.dumps(chunk))
        if last:
            self.run("sendChunk('[DONE]')")
            self.wait_for("ready")

    def each(self, selector, expression):
        """The JavaScript expression's value for each element `e` that the selector finds."""
        script = f"return [...document.querySelectorAll(arguments[0])].map((e) => {expression})"
        return self.run(script, selector)

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def style(self, selector, name):
        return self.each(selector, f"getComputedStyle(e).{name}")[0]

    def boxes(self, selector):
        return self.run(BOXES, selector)

    def said(self):
        return self.texts(".question, .reply .text")

    def typed(self):
        return self["question"].get_property("value")

    def focused(self):
        return self.run("return document.activeElement.id")

    def scrolls_sideways(self):
        """Also true if text is cut off at the side of its card."""
        return any(self.each("html, main, .reply, .source", "e.scrollWidth > e.clientWidth"))


@pytest.fixture(scope="module", name="page")
def page_fixture():
    if not (CHROMIUM and DRIVER) and not os.environ.get("CI"):
        pytest.skip("THE PAGE IS NOT TESTED: install chromium and chromium-driver")
    opened = Page()
    yield opened
    opened.driver.quit()
