"""All that is wrong with a project's document, found without running it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError

from duto_controlplane.errors import Invalid, Problem
from duto_controlplane.medallions.hints import with_form
from duto_controlplane.pipeline.parsing import unresolved
from duto_controlplane.pipeline.validation_errors import dotted, explain, secret_problem, written_out
from duto_medallion.base.errors import Flaw
from duto_medallion.graph.dashboard_check import check_tiles
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import MAX_TASKS, TASK_MODELS, Project, layer_of
from duto_runtime.sdk.placeholders import DRAFT
from duto_runtime.secrets.redaction import SettingPath, flagged, secret_references

_TAGS = re.compile(r"^warehouse\.(postgres|snowflake)\b")
"""Pydantic puts a union's tag in the path, where the user wrote none."""


class ProjectValidation(BaseModel):
    problems: list[Problem]
    warnings: list[Problem]
    """They never refuse a publish."""


@dataclass
class Review:
    project: Project | None = None
    """With its secrets unresolved. None while a setting is wrong."""
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def validation(self) -> ProjectValidation:
        return ProjectValidation(problems=self.problems, warnings=self.warnings)

    def sound(self) -> Project:
        if self.problems or self.project is None:
            raise Invalid(self.problems)
        return self.project


def review(document: dict[str, Any], secrets: Collection[str] | None = None, *, published: bool = False) -> Review:
    """Without `secrets`, the names of those that exist, none is looked up."""
    found, given = Review(), unresolved(document)
    context = None if published else DRAFT
    try:
        found.project = Project.model_validate(given, context=context)
    except ValidationError as error:
        found.problems += map(with_form, _setting_problems(error, given, context))
    plain = {path for path, _ in _flagged(found.project, "plain")}
    references = secret_references(document)
    for at, name in references.items():
        misplaced = any(at[: len(path)] == path for path in plain) or _connects_nothing(at)
        found.problems += filter(None, [secret_problem(name, dotted(at), secrets, misplaced=misplaced)])
    found.warnings += (
        written_out(dotted(at)) for at, value in _flagged(found.project, "secret") if value and at not in references
    )
    if whole := found.project or _with_sound_tasks(given):
        gate = TaskGraph(whole)
        found.problems += map(_problem, gate.problems)
        found.warnings += map(_problem, gate.warnings)
    if found.project:
        found.problems += map(_problem, check_tiles(found.project))
    return found


def _setting_problems(error: ValidationError, given: dict[str, Any], context: object) -> Iterator[Problem]:
    """Each task is explained by its own model, so that its hints are of its layer."""
    for each, problem in zip(error.errors(), explain(error, Project, None), strict=True):
        if each["loc"][:1] != ("tasks",) or len(each["loc"]) < 3:
            yield problem.model_copy(update={"path": _TAGS.sub("warehouse", problem.path)})
    tasks = given.get("tasks")
    for index, task in enumerate(tasks[:MAX_TASKS] if isinstance(tasks, list) else ()):
        if layer := layer_of(task):
            try:
                TASK_MODELS[layer].model_validate(task, context=context)
            except ValidationError as own:
                yield from explain(own, TASK_MODELS[layer], None, "tasks", index)


def _with_sound_tasks(given: dict[str, Any]) -> Project | None:
    """The tasks alone, so that a wrong setting beside them does not hide what is wrong between them."""
    for workspace in (given.get("workspace"), "unknown"):
        try:
            return Project.model_validate({"name": "unknown", "workspace": workspace, "tasks": given.get("tasks")})
        except ValidationError:
            continue
    return None


def _connects_nothing(at: SettingPath) -> bool:
    """A secret connects to something. Elsewhere, a table or an error could show its value."""
    return not (at[:1] in (("warehouse",), ("on_failure",)) or at[:1] + at[2:3] == ("tasks", "source"))


def _flagged(project: Project | None, flag: str) -> Iterator[tuple[SettingPath, Any]]:
    parts: dict[SettingPath, BaseModel] = {(): project} if project else {}
    parts |= {("tasks", index): task for index, task in enumerate(project.tasks if project else ())}
    for path, part in parts.items():
        yield from flagged(part, flag, path)


def _problem(flaw: Flaw) -> Problem:
    return Problem(**flaw._asdict())
