"""Darknet's `detector demo`: detect in a video, a stream or a camera, with a window where there is a display.

Escape, `q` or Ctrl-C stops it, and leaves whole files.

Examples:
  duskdet detector demo coco.data yolov4-tiny.cfg yolov4-tiny.weights -c 0
  duskdet detector demo obj.data obj.cfg obj.weights clip.mp4 -dont_show -out_filename result.mp4
"""

import argparse
import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path

from duskdet._cli import darknet_formats, delivery, detection, outputs
from duskdet._cli.json_outputs import JsonTarget, darknet_json
from duskdet._cli.parser import Parser, integer_from
from duskdet._inference.results import Result, Success
from duskdet._inference.sources import VideoSource
from duskdet._io.addresses import is_stream_address
from duskdet._io.filekind import FileKind
from duskdet._io.files import as_path, existing_file
from duskdet._io.terminal import printable, report
from duskdet._video.live import VideoOptions
from duskdet._video.writing import check_video_suffix

# How much of the printed rate is that of the latest frame.
_RATE_SMOOTHING = 0.1


def configure(parser: Parser) -> None:
    detection.add_model_files(parser)
    parser.add_file(
        "video", FileKind.VIDEO, "a video file or a stream's address (default: a camera)", optional=True
    )
    detection.add_detection_flags(parser)
    detection.add_live_flags(parser)
    add = parser.add_argument_group("video").add_argument
    add(
        "-c",
        dest="camera",
        type=integer_from(0),
        default=0,
        metavar="N",
        help="the camera's number (default 0)",
    )
    add("-s", dest="skip", type=integer_from(0), default=0, metavar="N", help="skip N frames after each one")
    add("-out_filename", metavar="FILE", help="write the annotated video, with the source's timing and sound")
    add(
        "-prefix",
        metavar="P",
        help="write the annotated frames as P_00000001.jpg and so on, and open no window",
    )
    add("-json_file_output", metavar="FILE", help="write Darknet's JSON, one element for each frame")
    add("-dontdraw_bbox", action="store_true", help="leave the frames as they are")
    add("-time_limit_sec", type=integer_from(0), default=0, metavar="S", help="stop after S seconds")
    add("-benchmark", action="store_true", help="print only the frame rate, and open no window")
    add("-avgframes", type=integer_from(1), help=argparse.SUPPRESS)
    for flag in ("-json_port", "-mjpeg_port", "-http_post_host"):
        parser.refuse(
            flag, "duskdet serves and posts nothing. Use -json_file_output, or Detector.stream in Python."
        )
    parser.refuse("-out", "for a video, use -json_file_output FILE or -out_filename FILE.")


def run(args: argparse.Namespace) -> int:
    if args.avgframes is not None:
        report("note", "-avgframes has no effect: each frame gets its own boxes.")
    video = VideoSource(args.camera)
    if args.video is not None:
        video = VideoSource(
            args.video if is_stream_address(args.video) else existing_file(args.video, "the video")
        )
    chosen = _outputs(args, video)
    detector = detection.load_with_data_file(args)
    deadline = time.monotonic() + (args.time_limit_sec or math.inf)
    options = VideoOptions(args.latest, args.reconnect, frame_step=args.skip + 1, deadline=deadline)
    draws = bool(args.out_filename or args.prefix or not (args.dont_show or args.benchmark))
    runner = detection.make_runner(detector, args, options, pictures=draws)
    return delivery.deliver(runner.run([video]), chosen)


def _outputs(args: argparse.Namespace, video: VideoSource) -> list[delivery.Output]:
    draw: outputs.Draw = (lambda frame: frame.image) if args.dontdraw_bbox else outputs.annotated
    chosen: list[delivery.Output] = []
    guard = detection.output_guard(args, args.data)
    if isinstance(video.location, Path):
        guard.protect(video.location, role="the source")
        guard.protect_images([video.location])
    if args.json_file_output:
        at_once = not isinstance(video.location, Path)
        chosen.append(darknet_json(JsonTarget(args.json_file_output, "-json_file_output", guard, at_once)))
    if args.out_filename:
        check_video_suffix(as_path(args.out_filename))
        path = guard.check(args.out_filename, "-out_filename")
        chosen.append(outputs.videos(lambda _: path, guard, "-out_filename", draw, args.skip + 1))
    if args.prefix:

        def frame_path(found: Success) -> Path:
            return Path(f"{args.prefix}_{found.frame.index + 1:08}.jpg")

        chosen.append(outputs.pictures(frame_path, guard, "-prefix", draw))
    if not (args.dont_show or args.prefix or args.benchmark):
        chosen.append(outputs.window("Demo", draw))
    return [*chosen, _printed_frames(args)]


@contextlib.contextmanager
def _printed_frames(args: argparse.Namespace) -> Iterator[outputs.Write]:
    start = previous = time.perf_counter()
    frames, interval = 0, 0.0

    def write(result: Result) -> None:
        nonlocal previous, frames, interval
        if not isinstance(result, Success):
            return
        now = time.perf_counter()
        frames += 1
        interval += (now - previous - interval) * max(_RATE_SMOOTHING, 1 / frames)
        previous = now
        boxes = darknet_formats.frame_lines(result.frame.detections, coordinates=args.ext_output)
        rates = f"FPS:{1 / interval:.1f} \t AVG_FPS:{frames / (now - start):.1f}"
        lines = [rates] if args.benchmark else ["Objects:", "", *boxes, "", rates]
        print(printable("\n".join(lines)), flush=True)

    yield write
