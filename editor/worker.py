"""Running the analysis in a process of its own, which never holds up an answer and can be ended."""

from __future__ import annotations

import asyncio
import multiprocessing
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from meshir.editor.document import Document
from meshir.editor.facts import Result
from meshir.ir.diagnostics import collect_diagnostics
from meshir.ir.limits import bulk_work
from meshir.ir.versions import shardy_version, using_shardy

SetUp = Callable[[], None]  # loads plugins; it must be picklable

# With a fork server, the analysis is imported only once.
_CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()
_PROCESSES = (
    multiprocessing.get_context("forkserver") if _CAN_FORK else multiprocessing.get_context("spawn")
)
_PROCESSES.set_forkserver_preload(["meshir.editor.analysis", __name__, "numpy"])


async def analyse_apart(document: Document, set_up: SetUp, take: Callable[[Result], None]) -> None:
    """Give each result to `take`. Cancelling this ends the process."""
    receiver, sender = _PROCESSES.Pipe(duplex=False)
    job = document.text, document.path, document.allow_unregistered
    process = _PROCESSES.Process(
        target=_work, args=(job, set_up, shardy_version(), sender), daemon=True
    )

    def start() -> None:
        with sender:
            process.start()

    def end(_: object) -> None:
        if process.is_alive():
            process.kill()

    starting = asyncio.ensure_future(asyncio.to_thread(start))
    try:
        await asyncio.shield(starting)
        with suppress(EOFError, OSError):
            while True:
                take(await asyncio.to_thread(receiver.recv))
    finally:
        if starting.done():
            end(starting)
        else:
            starting.add_done_callback(end)


def _work(job: tuple[str, str, bool], set_up: SetUp, version: str, sender: Connection) -> None:
    from meshir.editor.analysis import analyse

    with using_shardy(version), collect_diagnostics(), bulk_work(), suppress(BrokenPipeError):
        set_up()
        for result in analyse(Document(*job)):
            sender.send(result)
