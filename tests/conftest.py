"""Collects each `.mlir` file with `// RUN:` lines as a test.

A RUN line is `[not] meshir COMMAND ... [2>&1] [| filecheck %s ...]`, and runs in this process.
"""

import contextlib
import io
import os
import re
import shlex
import signal
import sys
import tempfile
from importlib import metadata

import pytest

os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=16")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
pytest.register_assert_rewrite("support")


class SkipWithoutJax:
    """The last finder to be asked, so that a test which needs a missing JAX is skipped."""

    @staticmethod
    def find_spec(name, *_):
        if name in ("jax", "jaxlib"):
            pytest.skip("needs JAX", allow_module_level=True)


try:  # differential tests need meshir to follow the Shardy that is in this jaxlib
    is_old = metadata.version("jaxlib").startswith("0.10.")
    os.environ["MESHIR_SHARDY_VERSION"] = "0.10" if is_old else "0.12"
except metadata.PackageNotFoundError:
    sys.meta_path.append(SkipWithoutJax)

# A shell starts a background job with SIGINT ignored, and tests of interrupts would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collect_file(parent, file_path):
    return MlirFile.from_parent(parent, path=file_path) if file_path.suffix == ".mlir" else None


class MlirFile(pytest.File):
    def collect(self):
        lines = re.findall(r"^// RUN: (.*)", self.path.read_text("utf-8"), re.MULTILINE)
        for index, line in enumerate(lines):
            yield RunLine.from_parent(self, name=f"run{index}", line=line)


class RunLine(pytest.Item):
    fixturenames = ()  # plugins take every test for a function, which has these
    funcargs = {}  # noqa: RUF012

    def __init__(self, *, line, **arguments):
        super().__init__(**arguments)
        self.words = [word.replace("%s", str(self.path)) for word in shlex.split(line)]

    def runtest(self):
        from support import command

        pipe = self.words.index("|") if "|" in self.words else len(self.words)
        words, checker = self.words[:pipe], self.words[pipe + 1 :]
        must_fail, merges_streams = words[0] == "not", words[-1] == "2>&1"
        program, *arguments = words[must_fail : len(words) - merges_streams]
        status, stdout, stderr = command(
            *{"meshir": [], "meshir-opt": ["opt"]}[program], *arguments
        )
        if bool(status) != must_fail:
            pytest.fail(f"exit status {status}\n{stderr}", pytrace=False)
        if checker:
            filecheck(checker, stdout + stderr * merges_streams)

    def reportinfo(self):
        return self.path, 0, shlex.join(self.words)


def filecheck(words, text):
    from filecheck.matcher import Matcher
    from filecheck.options import parse_argv_options

    assert words[0].lower() == "filecheck"
    report = io.StringIO()
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "output")
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
        with contextlib.redirect_stdout(report), contextlib.redirect_stderr(report):
            status = Matcher.from_opts(parse_argv_options([*words, "--input-file", path])).run()
    if status:
        pytest.fail(f"{report.getvalue()}\noutput was:\n{text}", pytrace=False)
