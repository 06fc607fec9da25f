"""The loop of the detection commands: each result goes to each output, and faults make the exit status."""

import collections
import contextlib
import signal
import threading
from collections.abc import Iterator, Sequence

from duskdet._cli import FAILURE, outputs
from duskdet._cli.outputs import Write
from duskdet._inference.results import Failure, Result
from duskdet._inference.runner import Results
from duskdet._io.terminal import report
from duskdet._io.wording import plural
from duskdet._video.frames import Notice

Output = contextlib.AbstractContextManager[Write]


@contextlib.contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """`timeout` and service managers stop a recording in this way, so it counts as Ctrl-C."""
    is_ours = threading.current_thread() is threading.main_thread()
    if not is_ours or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _Tally:
    """Reports each fault as it comes, and sums them up."""

    def __init__(self) -> None:
        self._inputs = self._failures = 0
        self._has_losses = False
        self._videos: set[object] = set()
        self._dropped = collections.Counter[str]()

    def add(self, result: Result | Notice) -> None:
        if isinstance(result, Notice):
            self._has_losses |= result.is_loss
            report("warning", result.message)
        elif isinstance(result, Failure):
            self._has_losses = True
            self._inputs += not result.was_live
            self._failures += not result.was_live
            report("error", str(result.error))
        elif result.video is None:
            self._inputs += 1
        else:
            self._videos.add(result.video)
            self._dropped[result.frame.source] += result.frame.dropped

    def finish(self) -> int:
        """The exit status."""
        for source, count in (+self._dropped).items():
            report("note", f"--latest dropped {plural(count, 'frame')} of {source}.")
        if self._failures and (inputs := self._inputs + len(self._videos)) > 1:
            report("error", f"{self._failures} of {inputs} inputs could not be read and were skipped.")
        return FAILURE if self._has_losses else 0


def deliver(results: Results, chosen: Sequence[Output]) -> int:
    """Give each result to each output, and return the exit status."""
    tally = _Tally()
    interruption, has_results = None, False
    with contextlib.ExitStack() as stack:
        stack.enter_context(_stopping_on_sigterm())
        writers = [stack.enter_context(output) for output in chosen]
        # Ctrl-C is how a camera is stopped, so it must leave whole files.
        try:
            for result in stack.enter_context(contextlib.closing(results)):
                tally.add(result)
                if not isinstance(result, Notice):
                    for write in writers:
                        write(result)
                    has_results = True
        except outputs.Stop:
            pass
        except KeyboardInterrupt as caught:
            if not has_results:
                raise  # There is nothing to keep, so the outputs of an earlier run stay.
            interruption = caught
    status = tally.finish()
    if interruption:
        raise interruption
    return status
