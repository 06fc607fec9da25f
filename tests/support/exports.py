"""Random labelled sets, and a writer for each way in which a labelling tool exports one."""

import json
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from PIL import Image

from published_layouts import write

NAMES = ["007", "R&D", "cat", "no", "traffic light", "žena"]
"""In alphabetical order, so that layouts with and without a list of names agree."""
ROBOFLOW = {"train": "train", "val": "valid"}
CVAT = {"train": "Train", "val": "Validation"}


@dataclass
class Photo:
    stem: str
    part: str
    pixels: np.ndarray
    boxes: list
    """Name, left, top, right, bottom."""

    @property
    def size(self):
        return self.pixels.shape[1::-1]

    @property
    def name(self):
        return f"{self.stem}.png"

    def save(self, folder, name=None):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(self.pixels).save(Path(folder, name or self.name))


def random_photos(seed, *, repeat_names):
    """With `repeat_names`, each validation image has the name of a training image."""
    rng, photos = np.random.default_rng(seed), []
    for part, count in (("train", rng.integers(4, 8)), ("val", rng.integers(2, 4))):
        for number in range(count):
            width, height = rng.integers(24, 60, 2).tolist()
            # The first of each part has every class, and others may be backgrounds.
            names = NAMES if number == 0 else rng.permutation(NAMES)[: rng.integers(0, 4)].tolist()
            boxes = []
            for name in names:
                xs, ys = (sorted(rng.choice(side + 1, 2, replace=False).tolist()) for side in (width, height))
                boxes.append((name, xs[0], ys[0], xs[1], ys[1]))
            stem = ["frame_{:03}", "my photo.v{}", "é{}"][seed % 3].format(
                number if repeat_names else len(photos)
            )
            photos.append(Photo(stem, part, rng.integers(0, 256, (height, width, 3), np.uint8), boxes))
    return photos


def parts_of(photos):
    return {part: [photo for photo in photos if photo.part == part] for part in ("train", "val")}


def lines(entries):
    return "".join(f"{entry}\n" for entry in entries)


def yolo_text(photo, *, as_polygons=False):
    rows = []
    for name, *edges in photo.boxes:
        left, top, right, bottom = np.divide(edges, photo.size * 2).tolist()
        box = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        values = (left, top, right, top, box[0], bottom) if as_polygons else box
        rows.append(" ".join(map(str, (NAMES.index(name), *values))))
    return lines(rows)


def voc_text(photo):
    objects = "".join(
        f"<object><name>{escape(name)}</name><bndbox><xmin>{left + 1}</xmin><xmax>{right + 1}</xmax>"
        f"<ymin>{top + 1}</ymin><ymax>{bottom + 1}</ymax></bndbox></object>"
        for name, left, top, right, bottom in photo.boxes
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*photo.size)
    return f"<annotation><filename>{photo.name}</filename>{size}{objects}</annotation>"


def coco_text(photos, *, prefix="", root=False):
    categories = [{"id": k, "name": name, "supercategory": "things"} for k, name in enumerate(NAMES, start=1)]
    return json.dumps(
        {
            "categories": [{"id": 0, "name": "things", "supercategory": "none"}] * root + categories,
            "images": [
                {"id": k, "file_name": prefix + one.name, "width": one.size[0], "height": one.size[1]}
                for k, one in enumerate(photos)
            ],
            "annotations": [
                {"image_id": k, "category_id": NAMES.index(name) + 1, "bbox": [x, y, right - x, bottom - y]}
                for k, one in enumerate(photos)
                for name, x, y, right, bottom in one.boxes
            ],
        }
    )


def create_ml_entry(photo):
    items = [
        {"label": name, "coordinates": {"x": (x + r) / 2, "y": (y + b) / 2, "width": r - x, "height": b - y}}
        for name, x, y, r, b in photo.boxes
    ]
    return {"image": photo.name, "annotations": items}


def ultralytics(photos, *, as_polygons=False):
    folders = {"train": "monday", "val": "friday"}
    for one in photos:
        one.save(f"source/images/{folders[one.part]}")
        write(f"source/labels/{folders[one.part]}/{one.stem}.txt", yolo_text(one, as_polygons=as_polygons))
    names = lines(f"  {k}: {name}" for k, name in enumerate(NAMES))
    write(
        "source/data.yaml",
        f"path: ../datasets/mine\ntrain: images/monday\nval: images/friday\ntest:\nnames:\n{names}",
    )


def ultralytics_polygons(photos):
    ultralytics(photos, as_polygons=True)


def roboflow_yolo(photos):
    for one in photos:
        one.save(f"source/{ROBOFLOW[one.part]}/images")
        write(f"source/{ROBOFLOW[one.part]}/labels/{one.stem}.txt", yolo_text(one))
    write("source/README.roboflow.txt", "The dataset includes 9 images.\n")
    places = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write("source/data.yaml", f"{places}\nnc: {len(NAMES)}\nnames: {NAMES}\n\nroboflow:\n  version: 1\n")


def roboflow_darknet(photos):
    for one in photos:
        one.save(folder := f"source/{ROBOFLOW[one.part]}")
        write(f"{folder}/{one.stem}.txt", yolo_text(one))
        write(f"{folder}/_darknet.labels", "\n".join(NAMES))


def roboflow_coco(photos):
    for part, group in parts_of(photos).items():
        write(f"source/{ROBOFLOW[part]}/_annotations.coco.json", coco_text(group, root=True))
        for one in group:
            one.save(f"source/{ROBOFLOW[part]}")


def roboflow_csv(photos):
    for part, group in parts_of(photos).items():
        rows = ["filename,width,height,class,xmin,ymin,xmax,ymax", ""]
        for one in group:
            one.save(f"source/{ROBOFLOW[part]}")
            rows += (",".join(map(str, (one.name, *one.size, *box))) for box in one.boxes or [[""] * 5])
        write(f"source/{ROBOFLOW[part]}/_annotations.csv", lines(rows))


def roboflow_keras(photos):
    for part, group in parts_of(photos).items():
        rows = []
        for one in group:
            one.save(f"source/{ROBOFLOW[part]}")
            boxes = (",".join(map(str, (*edges, NAMES.index(name)))) for name, *edges in one.boxes)
            rows.append(" ".join([one.name, *boxes]))
        write(f"source/{ROBOFLOW[part]}/_annotations.txt", lines(rows))
        write(f"source/{ROBOFLOW[part]}/_classes.txt", lines(NAMES))


def cvat_yolo(photos):
    for part, group in parts_of(photos).items():
        folder = f"obj_{CVAT[part]}_data"
        write(f"source/{CVAT[part]}.txt", lines(f"data/{folder}/{one.name}" for one in group))
        for one in group:
            one.save(f"source/{folder}")
            write(f"source/{folder}/{one.stem}.txt", yolo_text(one))
    write("source/obj.names", lines(NAMES))
    lists = "Train = data/Train.txt\nValidation = data/Validation.txt"
    write("source/obj.data", f"classes = {len(NAMES)}\n{lists}\nnames = data/obj.names\nbackup = backup/\n")


def cvat_coco(photos):
    for part, group in parts_of(photos).items():
        write(f"source/annotations/instances_{CVAT[part]}.json", coco_text(group))
        for one in group:
            one.save(f"source/images/{CVAT[part]}")


def cvat_voc(photos):
    for part, group in parts_of(photos).items():
        write(f"source/ImageSets/Main/{CVAT[part]}.txt", lines(one.stem for one in group))
        for one in group:
            one.save("source/JPEGImages")
            write(f"source/Annotations/{one.stem}.xml", voc_text(one))
    write("source/labelmap.txt", lines(["# label:color_rgb:parts:actions", "background:0,0,0::"]))


def cvat_xml(photos):
    images = []
    for one in photos:
        one.save(f"source/images/{CVAT[one.part]}")
        boxes = "".join(
            f'<box label={quoteattr(name)} xtl="{x}" ytl="{y}" xbr="{right}" ybr="{bottom}"/>'
            for name, x, y, right, bottom in one.boxes
        )
        size = 'width="{}" height="{}"'.format(*one.size)
        images.append(f'<image name="{one.name}" subset="{CVAT[one.part]}" {size}>{boxes}</image>')
    labels = "".join(f"<label><name>{escape(name)}</name></label>" for name in NAMES)
    meta = f"<version>1.1</version><meta><project><labels>{labels}</labels></project></meta>"
    write("source/annotations.xml", f"<annotations>{meta}{''.join(images)}</annotations>")


def label_studio_json(photos):
    for part, group in parts_of(photos).items():
        tasks = []
        for one in group:
            one.save("source/uploads")
            results = []
            for name, x, y, right, bottom in one.boxes:
                percent = np.divide([x, y, right - x, bottom - y], one.size * 2) * 100
                value = dict(zip(("x", "y", "width", "height"), percent.tolist(), strict=True))
                size = {"original_width": one.size[0], "original_height": one.size[1]}
                results.append({**size, "value": {**value, "rotation": 0, "rectanglelabels": [name]}})
            data = {"image": f"/data/upload/3/0a1b2c3d-{one.name}"}
            tasks.append({"data": data, "annotations": [{"result": results}]})
        write(f"source/{part}.json", json.dumps(tasks))


def label_studio_coco(photos):
    for part, group in parts_of(photos).items():
        write(f"source/{part}/result.json", coco_text(group, prefix="../../media/upload/3/"))
        for one in group:
            one.save(f"source/{part}/images")


def label_img_voc(photos):
    for one in photos:
        one.save(f"source/images/{one.part}")
        write(f"source/annotations/{one.part}/{one.stem}.xml", voc_text(one))


def label_img_create_ml(photos):
    for one in photos:
        one.save(f"source/{one.part}")
        write(f"source/{one.part}/{one.stem}.json", json.dumps([create_ml_entry(one)]))


def makesense_yolo(photos):
    for one in photos:
        one.save(f"source/{one.part}/photos")
        write(f"source/{one.part}/labels_my-project-name_2024/{one.stem}.txt", yolo_text(one))
    write("source/labels.txt", lines(NAMES))


def makesense_vgg(photos):
    for part, group in parts_of(photos).items():
        entries = {}
        for one in group:
            one.save("source/photos")
            regions = {
                str(k): {
                    "shape_attributes": {
                        "name": "polygon",
                        "all_points_x": [x, r, x],
                        "all_points_y": [y, y, b],
                    },
                    "region_attributes": {"label": name},
                }
                for k, (name, x, y, r, b) in enumerate(one.boxes)
            }
            entries[one.name] = {"filename": one.name, "regions": regions}
        write(f"source/labels_{part}.json", json.dumps(entries))


def darkmark(photos):
    for part, group in parts_of(photos).items():
        write(f"source/set_{ROBOFLOW[part]}.txt", lines(f"/home/me/nn/set/clip/{one.name}" for one in group))
        for one in group:
            one.save("source/clip")
            write(f"source/clip/{one.stem}.txt", yolo_text(one))
            write(f"source/clip/{one.stem}.json", json.dumps({"mark": [], "version": "1.8"}))
    write("source/set.names", lines(NAMES))
    keys = {"train": "set_train.txt", "valid": "set_valid.txt", "names": "set.names"}
    write("source/set.data", lines(f"{key} = /home/me/nn/set/{name}" for key, name in keys.items()))


def fddb(photos):
    """It has one class, so it is not among the `WRITERS`."""
    parts, folds = parts_of(photos), {fold: [] for fold in range(1, 11)}
    for part, numbers in (("train", range(1, 9)), ("val", (9, 10))):
        for k, one in enumerate(parts[part]):
            one.save("source/originalPics/2002", f"{one.stem}.jpg")
            faces = [
                f"{(r - x) / 2} {(b - y) / 2} 0 {(x + r) / 2} {(y + b) / 2} 1" for _, x, y, r, b in one.boxes
            ]
            folds[numbers[k % len(numbers)]] += [f"2002/{one.stem}", len(faces), *faces]
    for fold, entries in folds.items():
        write(f"source/FDDB-folds/FDDB-fold-{fold:02}-ellipseList.TXT", lines(entries))


ONE_FOLDER = (cvat_voc, label_studio_json, makesense_vgg, darkmark)
"""These cannot have two images of one name."""
WRITERS = (
    *ONE_FOLDER,
    roboflow_keras,
    *(ultralytics, ultralytics_polygons, roboflow_yolo, roboflow_darknet, roboflow_coco, roboflow_csv),
    *(cvat_yolo, cvat_coco, cvat_xml, label_studio_coco, label_img_voc, label_img_create_ml, makesense_yolo),
)
