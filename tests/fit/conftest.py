"""Fixtures for the tests of `fit`."""

import functools

import pytest

import duskdet
from duskdet._fit.pretrained import download, find_pretrained
from labelled_sets import write_fit_source


@pytest.fixture
def source(tmp_path, in_scratch_folder):
    return write_fit_source(tmp_path / "shapes")


@pytest.fixture(scope="session")
def hub_file():
    """Gives a pretrained backbone's file by name."""

    @functools.cache
    def fetch(name):
        try:
            return download(find_pretrained(name))
        except duskdet.Error:
            return None

    return lambda name: fetch(name) or pytest.skip(f"the model hub does not serve {name} here")
