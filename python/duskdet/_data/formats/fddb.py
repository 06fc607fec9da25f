"""FDDB: ten folds of ellipses in FDDB-folds/, and the images under originalPics/."""

from pathlib import Path

import numpy as np

from duskdet._data.faults import Faults
from duskdet._data.formats.collection import Collection, Picture, files_beneath, from_pixels
from duskdet._data.image_lists import UNREADABLE_IMAGE
from duskdet._errors import DataError, Error
from duskdet._geometry import Floats
from duskdet._image.loading import image_size
from duskdet._io.text import read_lines, read_text

TRAINING_FOLDS, VALIDATION_FOLDS = range(1, 9), range(9, 11)


def read(
    source: Path, faults: Faults, train: range = TRAINING_FOLDS, valid: range = VALIDATION_FOLDS
) -> Collection:
    files = files_beneath(source, ["ellipselist.txt", ".jpg"])
    listings = {path.name: path for path in files if path.suffix == ".txt"}
    images = (path for path in files if path.suffix.lower() == ".jpg")
    # The archive of images unpacks either into originalPics/ or straight into the years' folders.
    folders = (folder for image in images for folder in image.relative_to(source).parents)
    root = next((source / folder.parent for folder in folders if folder.name == "2002"), None)
    folds = {fold: listings.get(f"FDDB-fold-{fold:02}-ellipseList.txt") for fold in (*train, *valid)}
    paths = {fold: path for fold, path in folds.items() if path}
    if root is None or len(paths) < len(folds):
        lacking = "images" if root is None else f"ellipses of fold {min(folds.keys() - paths.keys())}"
        raise DataError(
            f"{source} lacks FDDB's {lacking}. Unpack both originalPics.tar.gz and FDDB-folds.tgz into it."
        )

    def pictures(chosen: range) -> list[Picture]:
        found = []
        for fold in chosen:
            for name, ellipses in read_ellipses(paths[fold]).items():
                image = root / f"{name}.jpg"
                try:
                    size = image_size(image)
                except Error as error:
                    faults.add(UNREADABLE_IMAGE, str(error))
                    continue
                found.append(
                    Picture(image, f"{name}.jpg", from_pixels(bounds(ellipses), size, image, faults))
                )
        return found

    all_ellipses = "".join(read_text(path).rstrip() + "\n" for path in paths.values())
    return Collection(
        ["face"], pictures(train), pictures(valid), {"ellipses": ("ellipses.txt", all_ellipses)}
    )


def read_ellipses(path: Path) -> dict[str, Floats]:
    """For each image's name, rows of major radius, minor radius, angle, cx, cy."""
    lines = iter(read_lines(path, "a list of FDDB's ellipses"))
    faces = {}
    for number, name in lines:
        try:
            rows = [next(lines)[1].split()[:5] for _ in range(int(next(lines)[1]))]
            faces[name] = np.array(rows, np.float64).reshape(len(rows), 5)
            if not ((abs(faces[name]) < 1 << 15).all() and (faces[name][:, :2] >= 0).all()):
                raise ValueError
        except (StopIteration, ValueError):
            raise DataError(
                f"{path}:{number}: {name} must be followed by a count, and by so many lines of "
                "`major_radius minor_radius angle x y`. Unpack FDDB-folds.tgz again."
            ) from None
    return faces


def bounds(ellipses: Floats) -> Floats:
    """Rows of class, left, top, right, bottom: the tightest box around each ellipse."""
    major, minor, angle, x, y = ellipses.T
    half_width = np.hypot(major * np.cos(angle), minor * np.sin(angle))
    half_height = np.hypot(major * np.sin(angle), minor * np.cos(angle))
    return np.stack([0 * x, x - half_width, y - half_height, x + half_width, y + half_height], axis=1)
