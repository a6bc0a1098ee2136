"""Compiles the `group_by` step. A value that a join repeated is aggregated once, or the step is refused."""

from dataclasses import replace

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, Repeat
from duto_medallion.model.steps import GroupBy
from duto_medallion.sql.aggregates import Aggregation, inflation_error
from duto_medallion.sql.expressions import Compiler
from duto_medallion.sql.names import check_distinct, find, match_column, valid_column_name
from duto_medallion.sql.values import NUMBERS, Value
from duto_medallion.steps.query_builder import (
    QueryBuilder,
    columns,
    duplicate_keys_query,
    row_number,
    with_renamed_repeat_key,
)
from duto_medallion.warehouses.base import Warehouse


def group_by(builder: QueryBuilder, step: GroupBy, warehouse: Warehouse) -> None:
    """Adds three queries: each row's groups and flags, each group's aggregates, and the measures made from those."""
    keys = [_compile_key(builder, name, formula) for name, formula in step.by.items()]
    check_distinct([*(name for name, _ in keys), *map(valid_column_name, step.measures)])
    rows = _RowCompiler(builder, dict(keys), warehouse)
    measures = _MeasureCompiler(builder, rows)
    for name, formula in step.measures.items():
        measures.add(valid_column_name(name), formula)
    if step.measures and not keys and not measures.aggregates:
        raise MedallionError(tr("no measure has an aggregate. Use one, like sum(valor)"))
    source = builder.add_cte(builder.select(*rows.row_columns)) if rows.row_columns else builder.table
    groups = exp.select(*(tree.as_(name, quoted=True) for name, tree in rows.groups.items()), *measures.aggregates)
    groups = groups.from_(source.copy()).group_by(*(each.copy() for each in rows.groups.values()))
    selected = [value.tree.as_(name, quoted=True) for name, value in measures.outputs.items()]
    new_names = {value.tree.name: name for name, value in keys if isinstance(value.tree, exp.Column)}
    new_columns = [with_renamed_repeat_key(value.column(name), new_names) for name, value in measures.outputs.items()]
    builder.add_step(exp.select(*selected).from_(builder.add_cte(groups)), new_columns, tuple(rows.groups))
    builder.fan_out_join = None


def _compile_key(builder: QueryBuilder, name: str, formula: str | None) -> tuple[str, Value]:
    if formula is not None:
        return valid_column_name(name), builder.compiler().compile(formula)
    if "(" in name and not match_column(name, builder.columns):
        raise MedallionError(tr("give a name to each expression in `by`, like {{mes: month(data)}}"))
    return (column := builder.find(name)).name, Value.of(column)


class _RowCompiler(Compiler):
    """Compiles the expressions inside an aggregate, which read one row."""

    def __init__(self, builder: QueryBuilder, keys: dict[str, Value], warehouse: Warehouse) -> None:
        super().__init__(builder.columns, builder.dialect)
        self._builder, self._warehouse, self.keys = builder, warehouse, keys
        self.row_columns: list[exp.Expr] = []
        """The columns to add to each row before grouping."""
        self.groups = {
            name: value.tree if isinstance(value.tree, exp.Column) else self._add_row_column(value.tree)
            for name, value in keys.items()
        }
        self.cross_group_repeat: Repeat | None = None
        """The repeat of the last aggregate, if `deduplicate` found its value in several groups."""

    def deduplicate(self, aggregation: Aggregation) -> Aggregation:
        """Makes the aggregate take a repeated value only from the first of its rows in each group."""
        name, value = aggregation.name, aggregation.value
        counts_rows = not (value and value.uses)  # As count(*) and sum(1) do.
        if self._builder.fan_out_join and counts_rows:
            raise MedallionError(
                tr(
                    "{join} multiplied the rows, so it is unclear which ones this {function} is of. Count a column of "
                    "the table that you mean, like count(pedido_id)",
                    join=self._builder.fan_out_join,
                    function=name,
                )
            )
        if value is None or (repeat := value.repeat) is None:
            return aggregation
        if repeat.key is None:  # Nothing identifies the rows that share the value any more.
            raise inflation_error(name, value, repeat)
        if self.spans_groups(value):
            # Each group would count the value, so the groups' sums would add up to too much.
            if name == "sum":
                raise MedallionError(
                    tr(
                        "sum of {value} would be inflated: {join} puts one value in several of these groups. Group by "
                        "its own table's columns. If it does count on every row, write each_row(...) around it",
                        value=value.label,
                        join=repeat.join,
                    )
                )
            self.cross_group_repeat = Repeat(repeat.join)
        partition = [*self._group_keys(), *columns(repeat.key), value.tree.copy()]
        is_first_copy = self._add_row_column(row_number(partition)).eq(1)
        return replace(aggregation, value=replace(value, tree=exp.case().when(is_first_copy, value.tree), repeat=None))

    def within_one_group(self, repeat: Repeat) -> bool:
        """Says whether all the rows that share a value must be in one group, based only on the group keys."""
        if repeat.key is None:
            return False
        for group_key in self.keys.values():
            reads_only_repeat_key = group_key.uses <= set(repeat.key)
            repeats_alike = group_key.repeat is not None and group_key.repeat.key == repeat.key
            if not (reads_only_repeat_key or repeats_alike):
                return False
        return True

    def spans_groups(self, value: Value) -> bool:
        """Says whether one repeated value appears in several groups. It queries the data if the keys do not tell."""
        if value.repeat is None or not self.keys or self.within_one_group(value.repeat):
            return False
        if (key := value.repeat.key) is None:
            return True
        groups = (each.as_(f"_duto_group_{number}") for number, each in enumerate(self._group_keys()))
        contributes = (
            exp.paren(value.tree).neq(0) if value.type in NUMBERS else exp.paren(value.tree).is_(exp.null()).not_()
        )
        pairs = exp.select(*columns(key), *groups).distinct().from_(self._builder.table.copy()).where(contributes)
        query = self._builder.with_ctes(duplicate_keys_query(pairs.subquery("pairs"), columns(key)).limit(1))
        return bool(self._warehouse.fetch(query).rows)

    def _group_keys(self) -> list[exp.Expr]:
        return [each.tree.copy() for each in self.keys.values()]

    def _add_row_column(self, tree: exp.Expr) -> exp.Column:
        self.row_columns.append(tree.as_(name := self._builder.new_internal_name(), quoted=True))
        return exp.column(name, quoted=True)


class _MeasureCompiler(Compiler):
    """Compiles the expressions around the aggregates, which can name the group keys and the earlier measures."""

    def __init__(self, builder: QueryBuilder, rows: _RowCompiler) -> None:
        super().__init__((), builder.dialect, windows=True)
        self._builder, self._rows = builder, rows
        self._names: dict[exp.Expr, str] = {}
        self._compiled: dict[exp.Expr, Value] = {}
        self.outputs = {
            name: replace(value, tree=exp.column(name, quoted=True), repeat=self._repeat_after_grouping(value))
            for name, value in rows.keys.items()
        }

    @property
    def aggregates(self) -> list[exp.Expr]:
        return [tree.as_(name, quoted=True) for tree, name in self._names.items()]

    def add(self, name: str, formula: str) -> None:
        self.outputs[name] = self.compile(formula)

    def column(self, node: exp.Column) -> Value:
        outputs = [Column(name, hidden=value.hidden) for name, value in self.outputs.items()]
        if not match_column(node.name, outputs) and match_column(node.name, self._builder.columns):
            raise MedallionError(
                tr("{column} is not in `by`. Add it there, or aggregate it, like sum({column})", column=node.name)
            )
        return self.outputs[find(node.name, outputs).name]

    def aggregate(self, node: exp.Expr) -> Value:
        if node not in self._compiled:
            self._rows.cross_group_repeat = None
            aggregation = self._rows.aggregation(node)
            value, repeat = aggregation.compile(self.dialect, self._as_aggregate_column), self._rows.cross_group_repeat
            # A min or max keeps its argument's repeat. If that value spans groups, a later sum of it is inflated.
            if (
                value.repeat
                and value.type in NUMBERS
                and aggregation.value
                and self._rows.spans_groups(aggregation.value)
            ):
                repeat = Repeat(value.repeat.join)
            self._compiled[node] = replace(value, repeat=repeat)
        return self._compiled[node]

    def _as_aggregate_column(self, value: Value) -> Value:
        if value.tree not in self._names:
            self._names[value.tree.copy()] = self._builder.new_internal_name()
        return replace(value, tree=exp.column(self._names[value.tree], quoted=True))

    def _repeat_after_grouping(self, key: Value) -> Repeat | None:
        """Returns how a group key repeats in the result. A number that the rows are grouped by may be summed later."""
        if key.repeat is None or self._rows.within_one_group(key.repeat):
            return None
        kept = {each.tree.name for each in self._rows.keys.values() if isinstance(each.tree, exp.Column)}
        keeps_repeat_key = kept >= set(key.repeat.key or "*")
        return key.repeat if key.type in NUMBERS or keeps_repeat_key else None
