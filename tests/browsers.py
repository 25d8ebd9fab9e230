"""Chromium and Firefox behind one small interface, with real keys and a real mouse.

Playwright drives Chromium. It cannot drive Debian's Firefox, so that is spoken to in WebDriver BiDi.
"""

import json
import shutil
import subprocess
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from prerequisites import unavailable
from waiting import PATIENCE, eventually, started

WIDTH, HEIGHT = 1400, 900
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync", "--disable-smooth-scrolling"]
# With no name service, Firefox reaches nothing but the test's own address.
PREFERENCES = {"network.dns.disabled": True, "network.trr.mode": 5, "general.smoothScroll": False}
PREFERENCES |= {"dom.ipc.processPrelaunch.enabled": False, "fission.autostart": False}
KEYS = {"Enter": "\ue006", "Tab": "\ue004", "Backspace": "\ue003", "ArrowDown": "\ue015", "ArrowLeft": "\ue012"}


def installed(*names):
    return next(filter(None, map(shutil.which, names)), None) or unavailable(f"there is no {names[0]} on PATH")


def wait_for(value, wanted=True):
    """Until the function `value` gives what is wanted."""
    eventually(lambda: value() == wanted, explain=lambda: f"{value()!r} is not {wanted!r}.")


class Hands:
    """What a user does. In a script, `$` and `$$` find elements."""

    def read(self, script):
        finders = "const $ = (s) => document.querySelector(s), $$ = (s) => [...document.querySelectorAll(s)];"
        return json.loads(self.evaluate(f"(() => {{ {finders} return JSON.stringify(({script}) ?? null); }})()"))

    def expect(self, script, wanted=True):
        wait_for(lambda: self.read(script), wanted)

    def expect_text(self, selector, text):
        self.expect(f"$$({selector!r}).some((item) => item.checkVisibility() && item.innerText.includes({text!r}))")

    def middle(self, selector):
        self.expect(f"$({selector!r})?.checkVisibility()")
        self.read(f"$({selector!r}).scrollIntoView({{block: 'nearest', inline: 'nearest'}})")
        box = self.read(f"$({selector!r}).getBoundingClientRect()")
        return round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)

    def click(self, selector):
        self.drag(selector, 0, 0)

    def drag(self, selector, right, down):
        x, y = self.middle(selector)
        self.press_along([(x, y), *((x + right * n // 4, y + down * n // 4) for n in range(1, 5) if right or down)])

    def type(self, text):
        self.press(*text)

    def scroll(self, selector, down):
        """Turns the wheel over an element, and returns its new scroll."""
        top = f"$({selector!r}).scrollTop"
        x, y = self.middle(selector)
        tops = [self.read(top)]
        self.wheel(x, y, down)
        self.expect(f"{top} != {tops[-1]}")

        def has_settled():
            tops.append(self.read(top))
            return tops[-1] == tops[-2]

        eventually(has_settled, pause=0.1)
        return tops[-1]


class Chromium(Hands):
    def __init__(self, page):
        self.page, self.errors = page, []
        self.goto, self.reload, self.back, self.evaluate = page.goto, page.reload, page.go_back, page.evaluate
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def press_along(self, points):
        self.page.mouse.move(*points[0])
        self.page.mouse.down()
        for point in points[1:]:
            self.page.mouse.move(*point)
        self.page.mouse.up()

    def wheel(self, x, y, down):
        self.page.mouse.move(x, y)
        self.page.mouse.wheel(0, down)


class Firefox(Hands):
    def __init__(self, socket):
        self._socket, self._ids, self.errors = socket, count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self._tab = self.send("browsingContext.getTree")["contexts"][0]["context"]
        self.send("browsingContext.setViewport", context=self._tab, viewport={"width": WIDTH, "height": HEIGHT})

    def send(self, method, **params):
        self._socket.send(json.dumps({"id": (id := next(self._ids)), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(PATIENCE))).get("id") != id:
            if message["params"].get("type") == "javascript" and message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def goto(self, address):
        self.send("browsingContext.navigate", context=self._tab, url=address, wait="complete")

    def reload(self):
        self.send("browsingContext.reload", context=self._tab, wait="complete")

    def back(self):
        self.send("browsingContext.traverseHistory", context=self._tab, delta=-1)

    def evaluate(self, script):
        reply = self.send("script.evaluate", expression=script, target={"context": self._tab}, awaitPromise=False)
        assert reply["type"] == "success", reply
        return reply["result"]["value"]

    def _act(self, device, actions):
        sources = [{"type": device, "id": device, "actions": actions}]
        self.send("input.performActions", context=self._tab, actions=sources)

    def press(self, *keys):
        self._act("key", [{"type": way, "value": KEYS.get(key, key)} for key in keys for way in ("keyDown", "keyUp")])

    def press_along(self, points):
        first, *others = ({"type": "pointerMove", "x": x, "y": y} for x, y in points)
        self._act("pointer", [first, {"type": "pointerDown", "button": 0}, *others, {"type": "pointerUp", "button": 0}])

    def wheel(self, x, y, down):
        self._act("wheel", [{"type": "scroll", "x": x, "y": y, "deltaX": 0, "deltaY": down}])


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = installed("chromium", "chromium-browser")
    with sync_playwright() as playwright, closing(playwright.chromium.launch(executable_path=path, args=FLAGS)) as it:
        yield it


@contextmanager
def chromium_hands():
    with chromium() as browser:
        yield Chromium(browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}))


@contextmanager
def firefox_hands():
    from websockets.sync.client import connect

    path = installed("firefox-esr", "firefox")
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items())
        Path(profile, "user.js").write_text("".join(lines))
        command = [path, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0", "about:blank"]
        with started(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                notice = Path(profile, "WebDriverBiDiServer.json")
                wait_for(lambda: notice.exists() and notice.stat().st_size > 0)
                with connect(
                    f"ws://127.0.0.1:{json.loads(notice.read_text())['ws_port']}/session", proxy=None
                ) as socket:
                    yield Firefox(socket)
            finally:
                process.terminate()
