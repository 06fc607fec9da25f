"""YAML and JSON give their values, and a small file cannot take much time or memory."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import duskdet
from duskdet._io.datafile import read_names
from duskdet._io.documents import MAX_DEPTH, read_json, read_yaml
from labelled_sets import child_environment, command
from toy_model import NAMES, save_board

pytestmark = [pytest.mark.usefixtures("in_scratch_folder"), pytest.mark.filterwarnings("error")]


def saved(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def multiplying(reference):
    return "".join(f"k{n + 1}: &k{n + 1} {reference.format(', '.join([f'*k{n}'] * 9))}\n" for n in range(12))


EXTREME = {
    "aliases.yaml": "k0: &k0 [x]\n" + multiplying("[{}]") + "names: *k12\n",
    "merges.yaml": "k0: &k0 {x: y}\n" + multiplying("{{<<: [{}]}}"),
    "chain.yaml": "k0: &k0 [x]\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}]\n" for n in range(2000)),
    "flow.yaml": "names: " + "[" * 200_000,
    "block.yaml": "- " * 200_000 + "x",
    "circle.yaml": "names: &a [*a]",
    "arrays.json": "[" * 200_000 + "]" * 200_000,
    "objects.json": '{"a":' * 200_000,
    "digits.json": "9" * 1_000_000,
}
READ_UNDER_LIMITS = """
import resource, sys
from pathlib import Path
import duskdet
from duskdet._io.documents import read_json, read_yaml
in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (200 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for name in sys.argv[1:]:
    try:
        (read_json if name.endswith("json") else read_yaml)(Path(name))
    except duskdet.Error as error:
        print(error)
"""


@pytest.mark.posix
def test_extreme_files_are_refused_under_a_cap_on_memory_and_time():
    files = [saved(name, text) for name, text in EXTREME.items()]
    words = [sys.executable, "-c", READ_UNDER_LIMITS, *files]
    done = subprocess.run(words, env=child_environment(), capture_output=True, text=True, check=True)
    assert [line.split()[0].split(":")[0] for line in done.stdout.splitlines()] == list(EXTREME)


def test_brackets_in_strings_are_no_nesting():
    value = {"a": '\\"' + "[" * 500 + "\\", "b": json.loads("[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1))}
    assert read_json(saved("a.json", json.dumps(value))) == value
    with pytest.raises(duskdet.Error, match=f"nested {MAX_DEPTH + 1} levels"):
        read_json(saved("a.json", json.dumps([value])))


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("\n", "is empty"),
        ("// boxes\n[1]", "Remove the comment"),
        ("```json\n[1]\n```", "code fence"),
        ("[1,\n]", "Remove the comma"),
        ('{"a": 1, }', "Remove the comma"),
        ("{'a': 1}", "double quotes"),
        ("[1,", "cut off"),
    ],
)
def test_faulty_json_gets_the_remedy_for_its_fault(text, remedy):
    with pytest.raises(duskdet.Error, match=remedy):
        read_json(saved("a.json", text))


def test_ordinary_aliases_are_read():
    assert read_yaml(saved("a.yaml", "train: &both [a, b]\nval: *both")) == {
        "train": ["a", "b"],
        "val": ["a", "b"],
    }


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("names: [no, 007, 'a b']", ["no", "007", "a b"]),
        ("nc: 2\nnames:\n  1: dog\n  0: cat  # first", ["cat", "dog"]),
        ("names\xa0:\n\xa0\xa0-\xa0cat\xa0# first\n\xa0 - dog", ["cat", "dog"]),
        ("\ufeffnames:\r\n- null\r\n- 1.0\r\n", ["null", "1.0"]),
    ],
)
def test_a_yaml_file_gives_its_names_as_written(text, names):
    assert read_names(saved("data.yaml", text)) == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```yaml\nnames: [a]\n```", "data.yaml:1: .* code fence"),
        ("train: a", "has no `names`"),
        ("names: {1: a, 2: b}", "has no class 0"),
        ("names: [[a]]", "must list the classes"),
        ("names:\n  0: a\n  0: b", "data.yaml:3: `0` is set twice"),
        ("names:\n\t- a", "data.yaml:2: .* Indent with spaces"),
        ('path: "C:\\sets"\nnames: [a]', "data.yaml:1: .* forward slashes"),
    ],
)
def test_a_faulty_yaml_file_is_explained(text, message):
    with pytest.raises(duskdet.Error, match=message):
        read_names(saved("data.yaml", text))


def test_detect_takes_its_names_from_a_yaml_file(toy):
    saved("data.yaml", f"train: images\nnc: 3\nnames: {NAMES}\n")
    image = save_board("a.png", ("blue", 0, 0))
    outcome = command("detect", toy.cfg, toy.weights, image, "--names", "data.yaml", "--json", "-", "-nogpu")
    assert json.loads(outcome.out)[0]["detections"][0]["class_name"] == "blue"
