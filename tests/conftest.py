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
