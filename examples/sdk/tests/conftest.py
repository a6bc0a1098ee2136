import pytest

from duto_deploy.broker import Broker
from duto_deploy.programs import Programs, default_cache

pytest.register_assert_rewrite("duto_runtime.testing")


@pytest.fixture(scope="session")
def bootstrap_servers(tmp_path_factory):
    """Provides the Kafka that `duto up` bundles."""
    with Broker(tmp_path_factory.mktemp("kafka"), Programs(default_cache())) as broker:
        yield broker.bootstrap_servers
