"""Darknet's `detector test`: print the objects in an image, and draw them in predictions.jpg.

Without IMAGE, the paths of images are read from standard input, one on each line.

Examples:
  duskdet detector test coco.data yolov4-tiny.cfg yolov4-tiny.weights dog.jpg -ext_output
  duskdet detector test obj.data obj.cfg obj.weights -dont_show -out result.json < list.txt
"""

import argparse
import sys

from duskdet._cli import delivery, detection, outputs, standard_input
from duskdet._cli.layer_table import layer_table
from duskdet._cli.parser import Parser, UsageError
from duskdet._inference.sources import ImageSource
from duskdet._io.filekind import FileKind
from duskdet._io.files import as_path, existing_file


def configure(parser: Parser) -> None:
    detection.add_model_files(parser)
    parser.add_file("image", FileKind.IMAGE, "the image", optional=True)
    detection.add_detection_flags(parser)
    detection.add_image_flags(parser)


def run(args: argparse.Namespace) -> int:
    if args.image is not None:
        if as_path(args.image, "the image").is_dir():
            raise UsageError(f"{args.image} is a folder. `duskdet detect` takes folders.")
        existing_file(args.image)
    detector = detection.load_with_data_file(args)
    runner = detection.make_runner(detector, args)
    model = detector._loaded.model
    print(layer_table(model, *detector.size), file=sys.stderr)
    guard = detection.output_guard(args, args.data)
    if args.image is None:
        results = standard_input.answer_each(runner, standard_input.images_on_stdin(), prompt=True)
    else:
        guard.protect(args.image, role="the source")
        guard.protect_images([args.image])
        results = runner.run([ImageSource(args.image, args.image)])
    return delivery.deliver(
        results,
        [
            outputs.printed_lines(model, coordinates=args.ext_output),
            *detection.darknet_outputs(
                args, guard, at_once=args.image is None and not standard_input.stdin_is_a_file()
            ),
            *detection.picture_outputs(args, guard, at_once=not standard_input.stdin_is_a_file()),
        ],
    )
