"""Adds a valid example to the hint of an invalid setting, for the settings that people write from memory."""

import re
from functools import cache

from pydantic import BaseModel, ValidationError

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.validation_errors import explain_errors
from duto_i18n import join, tr
from duto_medallion.model.project import Bronze
from duto_medallion.model.sources import Source

STEPS = {  # verbatim
    "replace": "{column: uf, values: {Sampa: SP}}",
    "text": "{column: uf, apply: [trim, upper]}",
    "dates": "{column: dia, truncate: month, into: mes}",
    "split": "{column: local, separator: /, into: [cidade, uf]}",
    "conditional": "{into: faixa, cases: [{when: preco >= 100, then: alto}], else: baixo}",
    "derive": "{total: preco * quantidade}",
    "filter": "status = 'pago' and preco > 0",
    "select": "[uf, total]",
    "drop": "[cpf]",
    "rename": "{total: receita}",
    "join": "{with: silver:clientes, on: {cliente_id: id}, how: left}",
    "group_by": "{by: [uf], measures: {receita: sum(total)}}",
    "top": "{n: 3, by: receita}",
}
RULES = {  # verbatim
    "not_null": "[pedido_id, uf]",
    "check": "preco > 0",
    "in": "{uf: [SP, RJ]}",
    "between": "{nota: [0, 10]}",
    "matches": "{cep: '[0-9]{8}'}",
}
SOURCES = {  # verbatim
    "file": "vendas/*.csv",
    "topic": "vendas-n2-out",
    "api": "{url: https://erp.example.com/pedidos, paging: page, auth: {type: bearer, token: {secret: erp}}}",
}
_OTHER_SETTINGS = {  # verbatim
    "source": "{file: vendas.csv}",
    "cursor": "updated_at",
    "on_failure": "https://chat.example.com/hook, or on_failure: {secret: NAME}",
}
_EXAMPLES_BY_PATH = (
    (re.compile(r"tasks\.\d+\.steps\.\d+\.(\w+)"), STEPS),
    (re.compile(r"tasks\.\d+\.rules\.\d+\.(\w+)"), RULES),
    (re.compile(r"tasks\.\d+\.source\.(\w+)"), SOURCES),
    (re.compile(r"(?:tasks\.\d+\.)?(\w+)$"), _OTHER_SETTINGS),
)
_WHOLE_ITEM = re.compile(r"tasks\.\d+\.(steps|rules)\.\d+")
_WHOLE_ITEM_EXAMPLES = {"steps": f"text: {STEPS['text']}", "rules": f"check: {RULES['check']}"}
_TASK_OR_SOURCE_SETTING = re.compile(r"tasks\.\d+\.(?P<in_source>source\.)?(?P<name>\w+)")


def improve_hint(problem: Problem, value: object) -> Problem:
    """Says where a misplaced setting belongs, or else adds an example to the hint. `value` is the invalid value."""
    hint = _placement_hint(problem)
    if hint is None and (example := _example(problem, value)):
        hint = tr("Write it like {example}", example=example)
        if problem.hint and problem.hint not in _generic_hints():
            hint = join(" " if problem.hint.endswith((".", "?")) else ". ", [problem.hint, hint])
    return problem.model_copy(update={"hint": hint}) if hint else problem


def _placement_hint(problem: Problem) -> str | None:
    """Recognises a setting of a Bronze task that is written inside its source, and the reverse."""
    if problem.code != "unknown_setting" or not (match := _TASK_OR_SOURCE_SETTING.fullmatch(problem.path)):
        return None
    if match["in_source"]:
        return tr("Put it beside `source`, and not within it") if match["name"] in Bronze.model_fields else None
    source_settings = {*Source.model_fields, "batch_size", "max_rows"}
    return tr("Put it within a Bronze's `source`") if match["name"] in source_settings else None


def _example(problem: Problem, value: object) -> str | None:
    if item := _WHOLE_ITEM.fullmatch(problem.path):
        # There is no rule `unique`, and its message already says to use the task's `key`.
        is_unique_rule = item[1] == "rules" and isinstance(value, dict) and "unique" in value
        return None if is_unique_rule else _WHOLE_ITEM_EXAMPLES[item[1]]
    for pattern, examples in _EXAMPLES_BY_PATH:
        if (match := pattern.match(problem.path)) and match[1] in examples:
            is_misplaced = problem.code == "unknown_setting" and examples is _OTHER_SETTINGS
            return None if is_misplaced else f"{match[1]}: {examples[match[1]]}"
    return None


class _Undescribed(BaseModel):
    text: str
    mapping: dict[str, str]
    flag: bool


@cache
def _generic_hints() -> set[str]:
    """Returns the hints that an example replaces, because they say nothing or are meant for pipelines.

    They are the ones that `explain_errors` gives for these three mistakes in settings that have no description.
    """
    try:
        _Undescribed.model_validate({"text": {}, "mapping": 0, "flag": {}})
    except ValidationError as error:
        return {problem.hint for problem in explain_errors(error, _Undescribed, None)}
    raise AssertionError("the values above are invalid")
