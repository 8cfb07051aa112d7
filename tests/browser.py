"""Headless Chromium, driven over a pair of pipes with the DevTools protocol."""

import base64
import json
import os
import select
import shutil
import subprocess

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = """--headless --remote-debugging-pipe --disable-gpu --disable-background-networking
--disable-component-update --disable-sync --disable-quic --no-first-run"""


class Browser:
    """One tab. `problems` has its errors, and `requests` all that it has tried to load."""

    def __init__(self, profile):
        flags = [*FLAGS.split(), f"--user-data-dir={profile}"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        # Chromium reads commands from descriptor 3 and answers on 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", CHROMIUM, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )
        self._unread, self._session = b"", {}
        self.problems, self.requests = [], []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        self._process.terminate()
        self._process.communicate(timeout=60)

    def call(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while "id" not in (answer := self._receive()):
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], 120)[0], "Chromium is silent"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        match message := json.loads(text):
            case {"method": "Runtime.exceptionThrown" | "Log.entryAdded", "params": details}:
                self.problems.append(details)
            case {"method": "Network.requestWillBeSent", "params": {"request": request}}:
                self.requests.append(request["url"])
        return message

    def open(self, path, scheme="light", width=1440, height=900):
        self.problems, self.requests = [], []
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        preference = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[preference])
        self.call("Page.navigate", url=path.as_uri())
        self.evaluate(
            "new Promise(done => document.readyState == 'complete' ? done() : onload = () => done())"
        )

    def evaluate(self, expression):
        """Once the page has drawn what is pending."""
        drawn = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        code = f"{drawn}.then(() => {expression})"
        answer = self.call(
            "Runtime.evaluate", expression=code, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"{_all(selector)}.map(node => node.textContent)")

    def click(self, selector, text=""):
        """With the mouse, in the middle of the first such element that has this text."""
        node = f"{_all(selector)}.find(node => node.textContent.includes({json.dumps(text)}))"
        self.evaluate(f"{node}.scrollIntoView({{block: 'nearest', inline: 'nearest'}})")
        box = self.evaluate(f"{node}.getBoundingClientRect().toJSON()")
        at = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for type in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=type, button="left", clickCount=1, **at)

    def press(self, *keys):
        for key in keys:
            text = key if len(key) == 1 else ""
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=text)
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key)

    def screenshot(self):
        self.evaluate("null")
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


def _all(selector):
    return f"[...document.querySelectorAll({json.dumps(selector)})]"
