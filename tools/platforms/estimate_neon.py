"""Estimate with llvm-mca what share of a Cortex-A76's multiply-add peak the NEON inner loops reach.

Needs Debian's g++-aarch64-linux-gnu and llvm-19. It reads the objects that check_arm.py built, and fails if a
loop of the matrix product stays below the target. llvm-mca assumes that every load hits the first cache.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import cross

OBJECTS = cross.ROOT / "build/aarch64/cmake/csrc/cpu/CMakeFiles/duskdet_neon.dir/simd"
# The Neoverse N1 is the Cortex-A76's core in servers. For `cortex-a76` itself LLVM has only the tables of the
# older A57, which has half the peak and so flatters any loop.
MODEL = "neoverse-n1"
PEAK_PER_CYCLE = 2
TARGET = 0.8
ITERATIONS = 1000


def disassemble(file: Path, function: str) -> list[tuple[int, str]]:
    """The address and text of each instruction of the one function whose name holds `function`."""
    listing = subprocess.check_output(
        ["aarch64-linux-gnu-objdump", "-d", "-C", "--no-show-raw-insn", file], text=True
    )
    (body,) = (part for part in listing.split("\n\n") if function in part.partition("\n")[0])
    return [(int(at, 16), text) for at, text in re.findall(r"^ +(\w+):\t(.*?)(?: <.*)?$", body, re.M)]


def inner_loops(code: list[tuple[int, str]]) -> Iterator[list[str]]:
    """The bodies of the loops that multiply, and have no branch but their last instruction."""
    branch = re.compile(r"(b|b\.\w+|[ct]bn?z|ret)\b")
    for end, last in code:
        if branch.match(last) and (target := re.search(r"[\t ]([0-9a-f]+)$", last)):
            body = [text for at, text in code if int(target[1], 16) <= at < end]
            if multiply_adds(body) and not any(map(branch.match, body)):
                yield [*body, last[: target.start(1)] + "."]


def multiply_adds(loop: list[str]) -> int:
    return sum(text.startswith("fmla") for text in loop)


def cycles(loop: list[str], llvm_mca: str, model: str) -> float:
    command = [llvm_mca, "-mtriple=aarch64", f"-mcpu={model}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input="\n".join(loop), stdout=subprocess.PIPE, text=True, check=True)
    (total,) = re.findall(r"Total Cycles: +(\d+)", report.stdout)
    return int(total) / ITERATIONS


def product_loops() -> dict[str, list[str]]:
    """The two loops that multiply by lane, in the full register tile."""
    loops = inner_loops(disassemble(OBJECTS / "gemm.cpp.o", "Fp32, 8, 2>"))
    by_lane = [loop for loop in loops if any(text.endswith(".s[3]") for text in loop)]
    along_columns, along_rows = sorted(by_lane, key=multiply_adds)
    return {"convolution": along_rows, "weight gradient": along_columns}


def depthwise_loops() -> dict[str, list[str]]:
    file = OBJECTS / "depthwise.cpp.o"
    return {
        f"depthwise {size}x{size}": max(
            inner_loops(disassemble(file, f"convolve_row<{size}, 1>")), key=multiply_adds
        )
        for size in (3, 5)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--llvm-mca", default="llvm-mca-19", help="version 17 or later")
    args = parser.parse_args()
    cross.require("aarch64-linux-gnu-objdump", args.llvm_mca)
    if not OBJECTS.is_dir():
        sys.exit("There is no build for aarch64 yet. Run tools/platforms/check_arm.py first.")
    products, missed = product_loops(), []
    print(f"{'loop':18}instructions  multiply-adds  cycles  share of peak")
    for name, loop in (products | depthwise_loops()).items():
        took = cycles(loop, args.llvm_mca, MODEL)
        share = multiply_adds(loop) / PEAK_PER_CYCLE / took
        print(f"{name:18}{len(loop):12}{multiply_adds(loop):15}{took:8.1f}{share:15.0%}")
        if name in products and share < TARGET:
            missed.append(name)
    if missed:
        sys.exit(f"Below {TARGET:.0%}: {', '.join(missed)}")


if __name__ == "__main__":
    main()
