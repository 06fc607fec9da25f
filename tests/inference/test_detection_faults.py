"""Ctrl-C, a fork, a full disk and a closed pipe end clearly, with nothing lost."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest

import duskdet
from labelled_sets import COMMAND, child_environment
from toy_model import board, cells_of, save_board

DETECT = ["detect", "toy.cfg", "toy.weights", "--names", "toy.names", "--device", "cpu"]


class Interrupting:
    """The real engine, with a Ctrl-C during its third call."""

    def __init__(self, engine):
        self._engine, self.calls = engine, 0

    def __getattr__(self, name):
        computes = name in ("detect", "forward")
        self.calls += computes
        if computes and self.calls == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return getattr(self._engine, name)


LONG_CALLS = {
    "batch": lambda detector, _: detector.detect_batch([board()] * 5000),
    "stream": lambda detector, _: list(detector.stream([save_board("a.png")] * 5000)),
    "tiles": lambda detector, _: detector.detect(board(width=2000, height=2000), tile=True),
    "forward": lambda _, network: network.forward(np.broadcast_to(np.float32(0), (6, 3, 1024, 1024))),
}


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_ends_a_long_call_and_the_model_still_works(name, toy):
    detector, network, threads = toy.load(), duskdet.Network(toy.cfg, toy.weights), threading.active_count()
    engine = detector._loaded.engine = network._loaded.engine = Interrupting(detector._loaded.engine)
    with pytest.raises(KeyboardInterrupt):
        LONG_CALLS[name](detector, network)
    assert engine.calls == 3
    assert cells_of(detector.detect(board(("red", 1, 1)))) == [("red", 1, 1)]
    assert threading.active_count() == threads


@pytest.mark.parametrize(("size", "shape"), [(1024, (8, 8, 3)), (32, (6000, 6000))], ids=["engine", "opencv"])
def test_the_interpreter_exits_cleanly_with_a_daemon_thread_inside_detect(size, shape, toy):
    """The thread is made to come back for the GIL while the interpreter shuts down."""
    script = f"""if True:
        import sys, threading, time, duskdet, numpy
        detector = duskdet.Detector("toy.cfg", "toy.weights", device="cpu", size={size})
        started = threading.Event()
        def loop():
            while True:
                detector.detect(numpy.zeros({shape}, "u1"))
                started.set()
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.5)
        threading.Thread(target=loop, daemon=True).start()
        started.wait()
        sys.slow_exit = SlowExit()
    """
    done = subprocess.run(
        [sys.executable, "-c", script], env=child_environment(), capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, b"")


def start_long_command(*flags):
    Path("list.txt").write_text(f"{save_board('a.png', ('red', 0, 0))}\n" * 20_000)
    words = [*COMMAND, *DETECT, "list.txt", "-ext_output", *flags]
    child = subprocess.Popen(
        words,
        env=child_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    for _ in range(30):
        child.stdout.readline()
    return child


@pytest.mark.parametrize("request_to_stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_command_leaves_whole_files(request_to_stop, toy):
    with start_long_command("--json", "found.json") as child:
        child.send_signal(request_to_stop)
        _, errors = child.communicate(timeout=30)
    assert (child.returncode, errors) == (130, "duskdet: error: interrupted.\n")
    assert 0 < len(json.loads(Path("found.json").read_text())) < 20_000
    assert not list(Path().glob(".duskdet*"))


def test_a_reader_that_leaves_ends_the_command_in_silence(toy):
    with start_long_command() as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait(30)) == ("", 141)


@pytest.mark.parametrize(
    ("flags", "file"),
    [
        (["a.png", "--json", "old"], "old"),
        (["a.png", "-dont_show"], "predictions.jpg"),
        (["a.png", "--save", "out"], "out/a.png"),
        (["clip.avi", "--save", "out"], "out/clip.avi"),
    ],
)
def test_a_full_disk_is_an_error_and_keeps_the_earlier_file(flags, file, toy):
    save_board("a.png", ("white", 0, 0)), Path("out").mkdir(), Path(file).write_text("[]")
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 64))
    for _ in range(5):
        writer.write(board())
    writer.release()
    # A limit on the size of files makes writes fail part-way, as a full disk does.
    script = (
        "import resource, sys; from duskdet._cli import main; sys.dont_write_bytecode = True\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); sys.exit(main())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *DETECT, *flags],
        env=child_environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert done.stderr.startswith(f"duskdet: error: {file} c")
    assert Path(file).read_text() == "[]"
    assert not list(Path().rglob(".duskdet*"))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_works_even_while_another_thread_detects(toy):
    detector, stop = toy.load(threads=2), threading.Event()

    def keep_detecting():
        while not stop.is_set():
            len(detector.detect(board()).xyxy)

    def in_a_child():
        if pid := os.fork():
            return os.waitpid(pid, 0)[1]
        try:
            signal.alarm(30)
            (found,) = detector.detect_batch([save_board("a.png", ("blue", 2, 2))])
            os._exit(cells_of(found) != [("blue", 2, 2)])
        finally:
            os._exit(2)

    other = threading.Thread(target=keep_detecting)
    other.start()
    try:
        assert [in_a_child() for _ in range(10)] == [0] * 10
    finally:
        stop.set()
        other.join()


@pytest.mark.gpu
def test_a_fork_on_a_gpu_advises_spawn(toy):
    if problem := duskdet._core.survey_gpus().problem:
        pytest.skip(f"no GPU: {problem}")
    script = (
        "import os, duskdet, numpy; image = numpy.zeros((64, 64, 3), 'u1')\n"
        # Python warns of the fork, and its line could land after the child's error.
        "import warnings; warnings.simplefilter('ignore', DeprecationWarning)\n"
        "detector = duskdet.Detector('toy.cfg', 'toy.weights', device='cuda'); detector.detect(image)\n"
        "if os.fork(): os.wait()\n"
        "print(detector.detect(image))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=child_environment(), capture_output=True, text=True, timeout=60
    )
    assert "spawn" in done.stderr.splitlines()[-1]
    assert done.stdout == "<duskdet.Detections: none>\n"
