from bench import orders
from bench.clock import Timing
from bench.job import Job
from bench.run_context import Node
from bench.table import Table


class PostgresUpsert(Job):
    title = "Kafka → PostgreSQL, upsert of distinct keys"
    rival = "COPY of ready rows into the same keyed table"
    target = 0.25

    def nodes(self) -> list[Node]:
        self.table = Table(self, keyed=True)
        return [orders.INPUT, self.table.output(2, "n1", mode="upsert", key=[orders.KEY])]

    def done(self) -> bool:
        return self.table.loaded()

    def check(self) -> None:
        self.table.check()

    def baseline(self) -> Timing:
        return Table(self, keyed=True).time_copy()


JOB = PostgresUpsert
