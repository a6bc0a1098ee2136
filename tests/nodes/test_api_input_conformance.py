"""Runs the conformance suite on the API Input."""

import pytest

from duto_runtime.testing import InputConformance
from tests.support.paged_api import ApiOrigin, PagedApi


class TestApiInput(InputConformance):
    @pytest.fixture
    def origin(self):
        with PagedApi(paging="link") as api:
            yield ApiOrigin(api)
