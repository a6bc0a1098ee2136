"""The right form of each setting that people write from memory, for the hint of a wrong one."""

import re

from duto_controlplane.errors import Problem
from duto_medallion.model.project import Bronze
from duto_medallion.model.sources import Source

STEPS = {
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
RULES = {
    "not_null": "[pedido_id, uf]",
    "check": "preco > 0",
    "in": "{uf: [SP, RJ]}",
    "between": "{nota: [0, 10]}",
    "matches": "{cep: '[0-9]{8}'}",
}
SOURCES = {
    "file": "vendas/*.csv",
    "topic": "vendas-n2-out",
    "api": "{url: https://erp.example.com/pedidos, paging: page, auth: {type: bearer, token: {secret: erp}}}",
}
_OTHERS = {
    "source": "{file: vendas.csv}",
    "cursor": "updated_at",
    "on_failure": "https://chat.example.com/hook, or on_failure: {secret: NAME}",
}
_PLACES = (
    (re.compile(r"tasks\.\d+\.steps\.\d+\.(\w+)"), STEPS),
    (re.compile(r"tasks\.\d+\.rules\.\d+\.(\w+)"), RULES),
    (re.compile(r"tasks\.\d+\.source\.(\w+)"), SOURCES),
    (re.compile(r"(?:tasks\.\d+\.)?(\w+)$"), _OTHERS),
)
_BARE = re.compile(r"tasks\.\d+\.(steps|rules)\.\d+")
_BARE_FORMS = {"steps": f"text: {STEPS['text']}", "rules": f"check: {RULES['check']}"}
_ON_TASK = re.compile(r"tasks\.\d+\.(source\.)?(\w+)")
_IDLE_HINTS = ("Correct the value", "Quote a template", "Write it as {name: value}")
"""Those that say nothing, or speak of pipelines."""


def with_form(problem: Problem) -> Problem:
    if (advice := _misplaced(problem)) is None and (form := _form(problem)):
        own = "" if problem.hint.startswith(_IDLE_HINTS) else problem.hint.removesuffix(".")
        advice = f"{own}{' ' if own.endswith('?') else '. ' if own else ''}Write it like {form}"
    return problem.model_copy(update={"hint": advice}) if advice else problem


def _misplaced(problem: Problem) -> str | None:
    if problem.code != "unknown_setting" or not (match := _ON_TASK.fullmatch(problem.path)):
        return None
    if match[1]:
        return "Put it beside `source`, and not within it" if match[2] in Bronze.model_fields else None
    within = {*Source.model_fields, "batch_size", "max_rows"}
    return "Put it within a Bronze's `source`" if match[2] in within else None


def _form(problem: Problem) -> str | None:
    if bare := _BARE.fullmatch(problem.path):
        return None if "`key`" in problem.message else _BARE_FORMS[bare[1]]
    for pattern, forms in _PLACES:
        if (match := pattern.match(problem.path)) and match[1] in forms:
            misplaced = problem.code == "unknown_setting" and forms is _OTHERS
            return None if misplaced else f"{match[1]}: {forms[match[1]]}"
    return None
