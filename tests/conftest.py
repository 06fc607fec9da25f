"""Fixtures that the whole suite uses."""

import pytest

from reference_cases import DATA
from toy_model import write_model


@pytest.fixture(scope="session")
def shared():
    """The folder of real models, images and recorded results, which is not part of the repository."""
    if not (DATA / "reference").is_dir():
        pytest.skip("no test data: set DUSKDET_TEST_DATA to the folder of reference models and images")
    return DATA


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests away from the user's own cache of kernel choices."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DUSKDET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on the CPU, and again on a GPU if there is one."""
    from duskdet import _core

    if request.param == "cuda" and not (survey := _core.survey_gpus()).devices:
        pytest.skip(f"no GPU: {survey.problem}")
    return request.param


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def toy(tmp_path, in_scratch_folder):
    """The files of a small detector, in a new working folder."""
    return write_model(tmp_path)
