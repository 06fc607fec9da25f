"""Answering Ctrl-C at once, though the main thread may be in the core for another minute."""

import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator

from duskdet._cli import INTERRUPTED
from duskdet._io.terminal import report

# Schedulers send SIGTERM or SIGUSR1 before they end a job, and a terminal that closes sends SIGHUP.
# Windows has neither of the last two, but Ctrl-Break.
if sys.platform == "win32":
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
else:
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)


@contextlib.contextmanager
def acknowledging_stop_signals() -> Iterator[None]:
    """Python's handlers wait for the main thread. The wake-up descriptor does not, so a thread reads that."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    receiver, sender = socket.socketpair()
    with receiver, sender:
        sender.setblocking(False)
        listener = threading.Thread(target=_answer, args=(receiver,), name="duskdet-signals")
        listener.start()
        before = signal.set_wakeup_fd(sender.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
            sender.shutdown(socket.SHUT_WR)
            listener.join()


def _answer(receiver: socket.socket) -> None:
    is_stopping = False
    while received := receiver.recv(1):
        if is_stopping and received[0] == signal.SIGINT:
            _say("stopped without saving. The checkpoints saved earlier are whole.")
            os._exit(INTERRUPTED)
        if not is_stopping and received[0] in STOP_SIGNALS:
            is_stopping = True
            _say("stopping after this step, to save. Ctrl-C again stops at once.")


def _say(message: str) -> None:
    # After SIGHUP there may be no terminal to write to.
    with contextlib.suppress(OSError):
        report("note", message)
