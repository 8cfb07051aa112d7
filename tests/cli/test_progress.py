"""The progress line."""

import io
import os
import pty

import pytest

from meshir.cli.progress import Progress
from meshir.passes.optimize.cse import Cse


def read_until(reader, wanted):
    shown = b""
    while wanted not in shown:
        shown += os.read(reader, 1024)
    return shown


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    reader, writer = pty.openpty()
    with open(writer, "w") as stream:
        yield reader, stream
    os.close(reader)


def test_a_terminal_sees_the_pass_and_then_a_clean_line_even_after_an_error(terminal):
    reader, stream = terminal
    progress = Progress(stream, delay=0)
    with pytest.raises(KeyError), progress.stage("work"):
        progress.before(Cse(), None)
        read_until(reader, b"work: cse")
        raise KeyError
    print("next", file=stream, flush=True)
    assert b"\x1b[2Knext" in read_until(reader, b"next")


def test_a_quick_run_shows_nothing(terminal):
    reader, stream = terminal
    with Progress(stream, delay=60).stage("work"):
        pass
    print("next", file=stream, flush=True)
    assert read_until(reader, b"next").startswith(b"next")


def test_a_pipe_sees_nothing():
    stream = io.StringIO()
    progress = Progress(stream, delay=0)
    with progress.stage("work"):
        assert not progress.is_enabled
    assert stream.getvalue() == ""
