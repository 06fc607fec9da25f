"""Show how duskdet was built and which devices it can use, or the layers of a cfg.

Examples:
  duskdet info
  duskdet info yolov4-tiny.cfg --size 608
"""

import argparse

from duskdet import _core
from duskdet._cli.layer_table import layer_table
from duskdet._cli.parser import Parser, width_by_height
from duskdet._errors import Error
from duskdet._inference.devices import FIRST_CAPABILITY_WITH_BF16
from duskdet._inference.model import load_model
from duskdet._io.filekind import FileKind


def configure(parser: Parser) -> None:
    parser.add_file("cfg", FileKind.CFG, "a cfg whose layers to list", optional=True)
    parser.add_argument("--size", type=width_by_height, metavar="WxH", help="input size (default: the cfg's)")


def run(args: argparse.Namespace) -> int:
    if args.cfg is None:
        print(_build_and_devices())
    else:
        model = load_model(args.cfg)
        print(layer_table(model, *(args.size or (model.width, model.height))))
    return 0


def _build_and_devices() -> str:
    build, survey = _core.build_info(), _core.survey_gpus()
    built_for = ", ".join(_dotted(divmod(number, 10)) for number in build["cuda_architectures"])
    rows = [
        ("compiler", build["compiler"]),
        ("GPU build", f"yes, CUDA {build['cuda_version']}, for {built_for}" if build["gpu"] else "no"),
        ("cuDNN build", f"yes, cuDNN {build['cudnn_version']}" if build["cudnn"] else "no"),
        ("CPU", f"{_core.default_threads()} threads; kernels: {', '.join(_core.usable_instruction_sets())}"),
    ]
    for index, gpu in enumerate(survey.devices):
        capability, memory = _dotted(gpu.compute_capability), f"{gpu.memory_bytes / 2**30:.0f} GiB"
        rows.append((f"cuda:{index}", f"{gpu.name}, compute capability {capability}, {memory}"))
        rows.append(("", _code_on(index, gpu)))
    if survey.problem:
        rows.append(("GPU", f"none usable: {survey.problem}"))
    return "\n".join(f"{label:12} {value}" for label, value in rows)


def _code_on(index: int, gpu: _core.Gpu) -> str:
    try:
        code = _core.code_capability(index)
    except Error as error:
        return f"not usable: {error}"
    has_bf16 = code >= FIRST_CAPABILITY_WITH_BF16
    summary = f"runs the code for {_dotted(code)}, and trains in {'bf16' if has_bf16 else 'fp16'}"
    is_outdated = not has_bf16 and gpu.compute_capability >= FIRST_CAPABILITY_WITH_BF16
    return summary + ". For bf16 and more speed, reinstall duskdet on this machine" * is_outdated


def _dotted(capability: tuple[int, int]) -> str:
    return f"{capability[0]}.{capability[1]}"
