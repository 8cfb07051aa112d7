"""The host's recursion limit is borrowed, and given back."""

import sys
import threading

import pytest

from meshir.ir.recursion import room_to_recurse


@pytest.fixture(autouse=True)
def hosts_limit():
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(1234)
    yield
    sys.setrecursionlimit(before)


def test_the_limit_stays_up_until_the_last_thread_leaves():
    inside, may_leave = threading.Event(), threading.Event()

    def work():
        with room_to_recurse():
            inside.set()
            may_leave.wait()

    thread = threading.Thread(target=work, daemon=True)
    with room_to_recurse():
        thread.start()
        inside.wait()
    while_one_is_left = sys.getrecursionlimit()
    may_leave.set()
    thread.join()
    assert (while_one_is_left, sys.getrecursionlimit()) == (6000, 1234)


def test_a_limit_that_the_host_sets_meanwhile_is_kept():
    with room_to_recurse():
        sys.setrecursionlimit(9000)
    assert sys.getrecursionlimit() == 9000
