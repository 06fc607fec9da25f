"""How much memory training's images may take, and how they are kept."""

import numpy as np
import pytest
from PIL import Image

from duskdet import _core
from duskdet._data.faults import Faults
from duskdet._io.memory import machine_memory
from duskdet._io.ranks import Ranks
from duskdet._training.options import Options
from duskdet._training.setup import check_setup
from labelled_sets import SIDE, write_shape_set

JOB = "slurm/uid_7/job_42"
LIMIT = 123_456_789


def write_cgroups(root, membership, limits):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, content in (files | {"proc/self/cgroup": membership}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        (f"0::/{JOB}/step_0", {f"{JOB}/memory.max": LIMIT, f"{JOB}/step_0/memory.max": "max"}),
        (
            f"5:cpu:/other\n4:memory:/{JOB}/step_0",
            {
                f"memory/{JOB}/step_0/memory.limit_in_bytes": LIMIT,
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/other/memory.limit_in_bytes": 5,
            },
        ),
        ("0::/", {"memory.max": LIMIT}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": LIMIT}),
    ],
    ids=["slurm-v2", "slurm-v1", "container-v2", "container-v1"],
)
def test_the_limit_of_the_processs_own_cgroup_counts(tmp_path, membership, limits):
    assert machine_memory(tmp_path) > LIMIT
    write_cgroups(tmp_path, membership, limits)
    assert machine_memory(tmp_path) == LIMIT


@pytest.mark.parametrize(
    ("membership", "limits", "processors"),
    [
        (f"0::/{JOB}/step_0", {f"{JOB}/cpu.max": "250000 100000", f"{JOB}/step_0/cpu.max": "max 100000"}, 3),
        ("0::/a b", {"cpu.max": "800000 100000", "a b/cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("3:cpu,cpuacct:/docker/unseen", {"cpu/cpu.cfs_quota_us": 400, "cpu/cpu.cfs_period_us": 100}, 4),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, None),
        ("3:cpu:/\n2:cpuset:/set", {"cpu/set/cpu.cfs_quota_us": 4, "cpu/set/cpu.cfs_period_us": 1}, None),
    ],
)
def test_so_does_its_quota_of_processors(tmp_path, membership, limits, processors):
    write_cgroups(tmp_path, membership, limits)
    assert _core.cgroup_limits(bytes(tmp_path)).processors == processors


@pytest.mark.parametrize(("augment", "kept"), [("darknet", (480, 960)), ("affine", (72, 144))])
def test_large_photos_are_shrunk_for_the_affine_augmentation_alone(tmp_path, augment, kept):
    shapes = write_shape_set(tmp_path, augment=augment)
    photos = tmp_path / "train/0.png", tmp_path / "valid/0.png"
    for path in photos:
        Image.new("RGB", (960, 480), (200, 100, 50)).save(path)
    setup = check_setup(Options(*shapes.files, evaluate=True), Faults(), Ranks())
    assert np.array_equal(setup.training_store.kept(photos[0]), np.full((*kept, 3), (200, 100, 50)))
    assert setup.training_store.kept(tmp_path / "train/1.png").shape == (SIDE, SIDE, 3)
    assert setup.store.kept(photos[1]).shape == (480, 960, 3)
