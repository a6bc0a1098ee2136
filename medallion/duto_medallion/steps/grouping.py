"""The group_by step. A value that a join repeated is taken once, or the step is refused."""

from dataclasses import replace

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, Repeat
from duto_medallion.model.steps import GroupBy
from duto_medallion.sql.aggregates import Aggregation, inflated
from duto_medallion.sql.expressions import Compiler
from duto_medallion.sql.names import check_distinct, find, matching, new_name
from duto_medallion.sql.values import NUMBERS, Value
from duto_medallion.steps.flow import Flow, columns, rekeyed, repeated, row_number
from duto_medallion.warehouses.base import Warehouse


def group_by(flow: Flow, step: GroupBy, warehouse: Warehouse) -> None:
    """Three queries: each row's groups and flags, each group's aggregates, and the measures made of those."""
    keys = [_key(flow, name, formula) for name, formula in step.by.items()]
    check_distinct([*(name for name, _ in keys), *map(new_name, step.measures)])
    rows = _Rows(flow, dict(keys), warehouse)
    measures = _Measures(flow, rows)
    for name, formula in step.measures.items():
        measures.add(new_name(name), formula)
    if step.measures and not keys and not measures.aggregates:
        raise MedallionError(tr("no measure has an aggregate. Use one, like sum(valor)"))
    source = flow.named(flow.select(*rows.extras)) if rows.extras else flow.table
    groups = exp.select(*(tree.as_(name, quoted=True) for name, tree in rows.groups.items()), *measures.aggregates)
    groups = groups.from_(source.copy()).group_by(*(each.copy() for each in rows.groups.values()))
    outputs = [value.tree.as_(name, quoted=True) for name, value in measures.known.items()]
    moved = {value.tree.name: name for name, value in keys if isinstance(value.tree, exp.Column)}
    made = [rekeyed(value.column(name), moved) for name, value in measures.known.items()]
    flow.advance(exp.select(*outputs).from_(flow.named(groups)), made, tuple(rows.groups))
    flow.fanned_by = None


def _key(flow: Flow, name: str, formula: str | None) -> tuple[str, Value]:
    if formula is not None:
        return new_name(name), flow.compiler().compile(formula)
    if "(" in name and not matching(name, flow.columns):
        raise MedallionError(tr("give a name to each expression in `by`, like {{mes: month(data)}}"))
    return (column := flow.find(name)).name, Value.of(column)


class _Rows(Compiler):
    """Compiles what is within an aggregate."""

    def __init__(self, flow: Flow, keys: dict[str, Value], warehouse: Warehouse) -> None:
        super().__init__(flow.columns, flow.dialect)
        self._flow, self._warehouse, self.keys = flow, warehouse, keys
        self.extras: list[exp.Expr] = []
        """Columns to add to each row before grouping."""
        self.groups = {
            name: value.tree if isinstance(value.tree, exp.Column) else self._extra(value.tree)
            for name, value in keys.items()
        }
        self.shared: Repeat | None = None
        """Set when a value that `once` was given lies in several groups."""

    def once(self, aggregation: Aggregation) -> Aggregation:
        name, value = aggregation.name, aggregation.value
        if self._flow.fanned_by and not (value and value.uses):
            raise MedallionError(
                tr(
                    "{fanned_by} multiplied the rows, so it is unclear which ones this {name} is of. Count a "
                    "column of the table that you mean, like count(pedido_id)",
                    fanned_by=self._flow.fanned_by,
                    name=name,
                )
            )
        if value is None or (repeat := value.repeat) is None:
            return aggregation
        if repeat.key is None:
            raise inflated(name, value, repeat)
        if self.straddles(value):
            if name == "sum":
                raise MedallionError(
                    tr(
                        "sum of {label} would be inflated: {join} puts one value in several of these groups. "
                        "Group by its own table's columns. If it does count on every row, write each_row(...) "
                        "around it",
                        label=value.label,
                        join=repeat.join,
                    )
                )
            self.shared = Repeat(repeat.join)
        same = [*self._varying(), *columns(repeat.key), value.tree.copy()]
        first = self._extra(row_number(same)).eq(1)
        return replace(aggregation, value=replace(value, tree=exp.case().when(first, value.tree), repeat=None))

    def within_one_group(self, repeat: Repeat) -> bool:
        """Whether the groups are made only of columns that repeat just as this does."""
        return repeat.key is not None and all(
            each.uses <= set(repeat.key) or (each.repeat is not None and each.repeat.key == repeat.key)
            for each in self.keys.values()
        )

    def straddles(self, value: Value) -> bool:
        """Whether the data has one repeated value in several groups."""
        if value.repeat is None or not self.keys or self.within_one_group(value.repeat):
            return False
        if (key := value.repeat.key) is None:
            return True
        groups = (each.as_(f"_duto_group_{number}") for number, each in enumerate(self._varying()))
        counts = exp.paren(value.tree).neq(0) if value.type in NUMBERS else exp.paren(value.tree).is_(exp.null()).not_()
        pairs = exp.select(*columns(key), *groups).distinct().from_(self._flow.table.copy()).where(counts)
        return bool(
            self._warehouse.fetch(self._flow.complete(repeated(pairs.subquery("pairs"), columns(key)).limit(1))).rows
        )

    def _varying(self) -> list[exp.Expr]:
        return [each.tree.copy() for each in self.keys.values()]

    def _extra(self, tree: exp.Expr) -> exp.Column:
        self.extras.append(tree.as_(name := self._flow.internal_name(), quoted=True))
        return exp.column(name, quoted=True)


class _Measures(Compiler):
    """Compiles what is around the aggregates, where the groups and the earlier measures can be named."""

    def __init__(self, flow: Flow, rows: _Rows) -> None:
        super().__init__((), flow.dialect, windows=True)
        self._flow, self._rows = flow, rows
        self._names: dict[exp.Expr, str] = {}
        self._compiled: dict[exp.Expr, Value] = {}
        self.known = {
            name: replace(value, tree=exp.column(name, quoted=True), repeat=self._still_repeated(value))
            for name, value in rows.keys.items()
        }

    @property
    def aggregates(self) -> list[exp.Expr]:
        return [tree.as_(name, quoted=True) for tree, name in self._names.items()]

    def add(self, name: str, formula: str) -> None:
        self.known[name] = self.compile(formula)

    def column(self, node: exp.Column) -> Value:
        known = [Column(name, hidden=value.hidden) for name, value in self.known.items()]
        if not matching(node.name, known) and matching(node.name, self._flow.columns):
            raise MedallionError(
                tr("{node} is not in `by`. Add it there, or aggregate it, like sum({node})", node=node.name)
            )
        return self.known[find(node.name, known).name]

    def aggregate(self, node: exp.Expr) -> Value:
        if node not in self._compiled:
            self._rows.shared = None
            aggregation = self._rows.aggregation(node)
            value, repeat = aggregation.compile(self.dialect, self._named), self._rows.shared
            if value.repeat and value.type in NUMBERS and aggregation.value and self._rows.straddles(aggregation.value):
                repeat = Repeat(value.repeat.join)
            self._compiled[node] = replace(value, repeat=repeat)
        return self._compiled[node]

    def _named(self, value: Value) -> Value:
        if value.tree not in self._names:
            self._names[value.tree.copy()] = self._flow.internal_name()
        return replace(value, tree=exp.column(self._names[value.tree], quoted=True))

    def _still_repeated(self, key: Value) -> Repeat | None:
        """A number that the rows are grouped by may be summed later."""
        if key.repeat is None or self._rows.within_one_group(key.repeat):
            return None
        kept = {each.tree.name for each in self._rows.keys.values() if isinstance(each.tree, exp.Column)}
        return key.repeat if key.type in NUMBERS or kept >= set(key.repeat.key or "*") else None
