"""Build the sdist and the release wheel, and show that each, and a git URL, installs and finds a face.

    python tools/check_packages.py [--only sdist|wheel|git ...] [--wheel FILE]

Each is installed into a clean environment outside the checkout. The wheel needs nvcc 13, and is left in
wheelhouse/. The two installs from source are built for the CPU. The git URL names HEAD, and is installed
beside an OpenCV 4 of another package, which must stay as it is.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MAX_WHEEL_BYTES = 60_000_000
# A card runs the code of an earlier one of its own major version: 80 serves 86 and 89 too.
# The PTX for 75 lets any card test that code, with CUDA_FORCE_PTX_JIT=1.
ARCHITECTURES = "75;80-real;90a-real;100-real;120"
CPU_ONLY = "--config-settings=cmake.define.GPU=OFF"
# Any of the other packages would do. This one imports without libGL.
USERS_OPENCV = "opencv-contrib-python-headless<5"


def run(*command: str | Path, folder: Path, **variables: str) -> str:
    ignored = ("PYTHONPATH", "DUSKDET_OPENCV")
    environment = {name: value for name, value in os.environ.items() if name not in ignored} | variables
    # auditwheel looks for patchelf on the PATH.
    environment["PATH"] = f"{Path(command[0]).parent}{os.pathsep}{environment['PATH']}"
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def new_environment(folder: Path, *requirements: str | Path) -> Path:
    """Returns its folder of programs."""
    run(sys.executable, "-m", "venv", folder, folder=folder.parent)
    if requirements:
        install(folder / "bin", *requirements)
    return folder / "bin"


def install(programs: Path, *requirements: str | Path) -> None:
    run(programs / "python", "-m", "pip", "install", *requirements, folder=programs.parent)


def opencv_in(programs: Path) -> list[str]:
    """The installed OpenCV packages, and the version that imports."""
    listed = run(programs / "python", "-m", "pip", "list", "--format=freeze", folder=programs).split()
    version = run(programs / "python", "-c", "import cv2; print(cv2.__version__)", folder=programs)
    return [*(line for line in listed if line.startswith("opencv")), version.strip()]


def build_wheel(scratch: Path) -> Path:
    tools = new_environment(scratch / "wheel-tools", "auditwheel", "patchelf", "nvidia-cudnn-cu13")
    options = {"GPU": "ON", "CUDNN": "ON", "CMAKE_CUDA_ARCHITECTURES": ARCHITECTURES}
    settings = [f"--config-settings=cmake.define.{name}={value}" for name, value in options.items()]
    pip_wheel = (tools / "python", "-m", "pip", "wheel", "--no-deps", "-w", "built")
    run(*pip_wheel, *settings, ROOT, folder=scratch, DUSKDET_OPENCV="opencv-python-headless")
    (built,) = scratch.glob("built/*.whl")
    run(tools / "auditwheel", "repair", "-w", "repaired", built, folder=scratch)
    (repaired,) = scratch.glob("repaired/*.whl")
    kept = ROOT / "wheelhouse" / repaired.name
    kept.parent.mkdir(exist_ok=True)
    kept.write_bytes(repaired.read_bytes())
    return kept


def build_sdist(scratch: Path) -> Path:
    tools = new_environment(scratch / "sdist-tools", "build")
    run(tools / "python", "-m", "build", "--sdist", "--outdir", "sdist", ROOT, folder=scratch)
    return next(scratch.glob("sdist/*.tar.gz"))


def smoke_test(name: str, scratch: Path, *requirement: str | Path, beside: str | None = None) -> None:
    programs = new_environment(scratch / f"with-{name}", *filter(None, [beside]))
    before = opencv_in(programs) if beside else None
    install(programs, *requirement)
    opencv = opencv_in(programs)
    if before and opencv != before:
        sys.exit(f"{name}: the install changed OpenCV from {before} to {opencv}")
    printed = run(programs / "duskdet", "detect", folder=programs.parent)
    if "face: " not in printed:
        sys.exit(f"{name}: no face in the sample photograph:\n{printed}")
    if not any(programs.parent.glob("lib/*/site-packages/duskdet/_templates/yolov4-tiny.cfg")):
        sys.exit(f"{name}: the package lacks the templates of cfg/")
    info = run(programs / "duskdet", "info", folder=programs.parent)
    print(f"== {name}\n{printed}{info}OpenCV       {opencv[0]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--only", nargs="+", choices=["sdist", "wheel", "git"], default=["sdist", "wheel", "git"]
    )
    parser.add_argument("--wheel", type=Path, help="try this wheel instead of building one")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        if "wheel" in args.only:
            wheel = args.wheel.resolve() if args.wheel else build_wheel(scratch)
            print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB", flush=True)
            if wheel.stat().st_size > MAX_WHEEL_BYTES:
                sys.exit("the wheel is too large")
            smoke_test("wheel", scratch, wheel)
        if "sdist" in args.only:
            smoke_test("sdist", scratch, CPU_ONLY, build_sdist(scratch))
        if "git" in args.only:
            commit = run("git", "rev-parse", "HEAD", folder=ROOT).strip()
            # pip would reuse the wheel that it built from this commit before.
            url = f"git+{ROOT.as_uri()}@{commit}"
            smoke_test("git", scratch, CPU_ONLY, "--no-cache-dir", url, beside=USERS_OPENCV)


if __name__ == "__main__":
    main()
