from bench import orders
from bench.clock import Timing
from bench.job import Job
from bench.run_context import Node
from bench.table import Table


class PostgresAppend(Job):
    title = "Kafka → PostgreSQL, append"
    rival = "COPY of ready rows"
    target = 0.2

    def nodes(self) -> list[Node]:
        self.table = Table(self, keyed=False)
        return [orders.INPUT, self.table.output(2, "n1", mode="append")]

    def done(self) -> bool:
        return self.table.loaded()

    def check(self) -> None:
        self.table.check()

    def baseline(self) -> Timing:
        return Table(self, keyed=False).time_copy()


JOB = PostgresAppend
