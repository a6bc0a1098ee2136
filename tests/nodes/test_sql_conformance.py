import pytest

from duto_runtime.testing import Specimen, TransformConformance

QUERY = """
select messages.* from messages, range(if(value = 'twice', 2, 1))
where case when value = 'reject' then error('refused') else value not in ('drop', 'aside') end
"""


class TestSql(TransformConformance):
    @pytest.fixture
    def specimen(self):
        routes = {"aside": "select * from messages where value = 'aside'"}
        config = {"columns": {"value": "text"}, "query": QUERY, "routes": routes}
        return Specimen(type="transform.sql", config=config, json=True, routes_deletes=True)
