import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True, scope="session")
def scratch_cache(tmp_path_factory):
    os.environ["MEDLIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["MEDLIT_KEY"] = "a key for tests"


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MEDLIT_DATA"):
        pytest.skip("MEDLIT_DATA is unset, so the public data sets are not here")
    return Path(os.environ["MEDLIT_DATA"])


@pytest.fixture(scope="session")
def tiny():
    "Settings for a run that takes a second or two, and downloads nothing. A temperature would flatten its answers."
    return {
        "size": 32,
        "epochs": 2,
        "batch_size": 4,
        "backbone": "test_resnet",
        "pretrained": False,
        "calibrate": False,
        "lr": 3e-3,
    }


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    from medlit.imaging.phantoms import write_phantoms

    return write_phantoms(tmp_path_factory.mktemp("scans"), 48, size=48)


@pytest.fixture(scope="session")
def run(scans, tiny, tmp_path_factory):
    import medlit

    return medlit.train(scans, tmp_path_factory.mktemp("run"), method="dvpp", **tiny)
