"""Headless Chromium, driven over a pipe by its DevTools protocol. It reaches only loopback."""

import base64
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile

from harness import PATIENCE, until

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # it has none for root, and opens only the tests' own pages
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-breakpad",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    def __enter__(self):
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        words = [CHROMIUM, *FLAGS, f"--user-data-dir={self.profile.name}", "about:blank"]
        self.popen = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self.unread, self.calls, self.events = b"", 0, []
        return self

    def __exit__(self, *_):
        os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.communicate()
        self.profile.cleanup()

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.popen.stdout], [], [], PATIENCE)[0], "Chromium is silent"
            piece = self.popen.stdout.read(1 << 20)
            assert piece, "Chromium has ended"
            self.unread += piece
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, session=None, **params):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": params}
        message |= {"sessionId": session} if session else {}
        self.popen.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self.receive()).get("id") != self.calls:
            self.events.append(answer)
        assert "error" not in answer, (method, answer)
        return answer["result"]

    def tab(self, dark=False, size=(1280, 900)):
        return Tab(self, dark, size)


class Tab:
    def __init__(self, browser, dark, size):
        self.browser = browser
        self.target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        attached = browser.call("Target.attachToTarget", targetId=self.target, flatten=True)
        self.session = attached["sessionId"]
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        screen = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])

    def call(self, method, **params):
        return self.browser.call(method, self.session, **params)

    def close(self):
        self.browser.call("Target.closeTarget", targetId=self.target)

    def open(self, url):
        """Returns once the page has drawn all that it first asks for."""
        self.call("Page.navigate", url=url)
        self.await_("document.querySelector('body[data-ready], #trouble:not([hidden])') !== null")
        assert not self.text("#trouble:not([hidden])"), self.text("#trouble")
        return self

    def value(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def await_(self, expression):
        return until(lambda: self.value(expression), expression)

    def each(self, selector, expression="e.textContent"):
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.value(f"[...{found}].map((e) => {expression})")

    def text(self, selector):
        return "\n".join(self.each(selector, "e.innerText"))

    def expect(self, selector, text):
        until(lambda: text in self.text(selector), f"{text!r} in {selector}")

    def box(self, selector):
        """Scrolls to an element, and returns where it then is."""
        look = "(e.scrollIntoView({block: 'center'}), e.getBoundingClientRect().toJSON())"
        return self.each(
            selector, f"e === document.querySelector({json.dumps(selector)}) && {look}"
        )[0]

    def mouse(self, kind, box, across=0.5, **more):
        where = {"x": box["x"] + box["width"] * across, "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchMouseEvent", type=f"mouse{kind}", **where, **more)

    def click(self, selector, count=1):
        box = self.box(selector)
        for kind in ("Pressed", "Released"):
            self.mouse(kind, box, button="left", clickCount=count)

    def type(self, selector, text):
        self.each(selector, "(e.focus(), e.select())")
        self.call("Input.insertText", text=text)

    def hide(self, hidden):
        """Tells the page that its tab is in the background, which a headless one never is."""
        state = f"{{value: {json.dumps(hidden)}, configurable: true}}"
        self.value(f"void Object.defineProperty(document, 'hidden', {state})")
        self.value("document.dispatchEvent(new Event('visibilitychange'))")

    def seen(self, method):
        self.value("0")
        events = (event for event in self.browser.events if event.get("sessionId") == self.session)
        return [event["params"] for event in events if event["method"] == method]

    @property
    def complaints(self):
        """Uncaught errors, and what the browser has refused or failed to load."""
        return self.seen("Runtime.exceptionThrown") + [
            each for each in self.seen("Log.entryAdded") if each["entry"]["level"] == "error"
        ]

    @property
    def requests(self):
        urls = [each["request"]["url"] for each in self.seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]

    def screenshot(self, selector=None):
        """A PNG of the window, or of one element."""
        clip = {}
        if selector:
            place = "{x: r.x + scrollX, y: r.y + scrollY, width: r.width, height: r.height}"
            box = self.each(selector, f"((r) => ({place}))(e.getBoundingClientRect())")[0]
            clip = {"clip": box | {"scale": 1}, "captureBeyondViewport": True}
        return base64.b64decode(self.call("Page.captureScreenshot", **clip)["data"])
