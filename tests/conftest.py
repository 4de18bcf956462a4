import pytest

import croton


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with croton.config.change_flags(base_compiledir=str(tmp_path_factory.mktemp("cache"))):
        yield
