"""Validates a project's document without running it, and reports all its problems at once."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError

from duto_controlplane.errors import Invalid, Problem
from duto_controlplane.medallions.hints import improve_hint
from duto_controlplane.pipeline.parsing import with_secret_placeholders
from duto_controlplane.pipeline.validation_errors import (
    dotted_path,
    explain_errors,
    plain_credential_warning,
    secret_problem,
)
from duto_medallion.base.errors import ProjectProblem
from duto_medallion.graph.dashboard_check import check_tiles
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import MAX_TASKS, TASK_MODELS, Project, layer_of
from duto_runtime.sdk.placeholders import DRAFT
from duto_runtime.secrets.redaction import SettingPath, flagged, secret_references

_WAREHOUSE_TAG = re.compile(r"^warehouse\.(postgres|snowflake)\b")
"""Matches the union's tag that pydantic puts in an error's path, where the user wrote none."""


class ProjectValidation(BaseModel):
    problems: list[Problem]
    warnings: list[Problem]
    """Unlike problems, these do not prevent publishing."""


@dataclass
class ValidationResult:
    project: Project | None = None
    """The parsed project, with its secrets unresolved. It is None if any setting is invalid."""
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def report(self) -> ProjectValidation:
        return ProjectValidation(problems=self.problems, warnings=self.warnings)

    def require_valid(self) -> Project:
        """Returns the project, or raises `Invalid` with its problems."""
        if self.problems or self.project is None:
            raise Invalid(self.problems)
        return self.project


def validate_document(
    document: dict[str, Any], secrets: Collection[str] | None = None, *, published: bool = False
) -> ValidationResult:
    """Validates a project's settings, secrets, task graph and dashboard.

    `secrets` are the names of the secrets that exist. Without them, any secret is assumed to exist.
    """
    result, settings = ValidationResult(), with_secret_placeholders(document)
    context = None if published else DRAFT
    try:
        result.project = Project.model_validate(settings, context=context)
    except ValidationError as error:
        result.problems += _setting_problems(error, settings, context)
    never_secret = {path for path, _ in _flagged_settings(result.project, "plain")}
    references = secret_references(document)
    for path, name in references.items():
        misplaced = any(path[: len(parent)] == parent for parent in never_secret) or not _is_connection_setting(path)
        result.problems += filter(None, [secret_problem(name, dotted_path(path), secrets, misplaced=misplaced)])
    for path, value in _flagged_settings(result.project, "secret"):
        if value and path not in references:
            result.warnings.append(plain_credential_warning(dotted_path(path)))
    if with_tasks := result.project or _parse_tasks_alone(settings):
        graph = TaskGraph(with_tasks)
        result.problems += map(_as_problem, graph.problems)
        result.warnings += map(_as_problem, graph.warnings)
    if result.project:
        result.problems += map(_as_problem, check_tiles(result.project))
    return result


def _setting_problems(error: ValidationError, settings: dict[str, Any], context: object) -> Iterator[Problem]:
    """Explains the invalid settings. Each task is validated again by its layer's model, so that its hints fit it."""
    for details, problem in zip(error.errors(), explain_errors(error, Project, None), strict=True):
        is_inside_task = details["loc"][:1] == ("tasks",) and len(details["loc"]) >= 3
        if not is_inside_task:
            path = _WAREHOUSE_TAG.sub("warehouse", problem.path)
            yield improve_hint(problem.model_copy(update={"path": path}), details["input"])
    tasks = settings.get("tasks")
    for index, task in enumerate(tasks[:MAX_TASKS] if isinstance(tasks, list) else ()):
        if layer := layer_of(task):
            try:
                TASK_MODELS[layer].model_validate(task, context=context)
            except ValidationError as task_error:
                problems = explain_errors(task_error, TASK_MODELS[layer], None, "tasks", index)
                for details, problem in zip(task_error.errors(), problems, strict=True):
                    yield improve_hint(problem, details["input"])


def _parse_tasks_alone(settings: dict[str, Any]) -> Project | None:
    """Parses only the tasks, so that an invalid setting elsewhere does not hide the problems of the task graph."""
    for workspace in (settings.get("workspace"), "unknown"):
        try:
            return Project.model_validate({"name": "unknown", "workspace": workspace, "tasks": settings.get("tasks")})
        except ValidationError:
            continue
    return None


def _is_connection_setting(path: SettingPath) -> bool:
    """Tells whether a setting may be a secret. Anywhere else, a table or an error could show the secret's value."""
    is_in_source = path[:1] == ("tasks",) and path[2:3] == ("source",)
    return is_in_source or path[:1] in (("warehouse",), ("on_failure",))


def _flagged_settings(project: Project | None, flag: str) -> Iterable[tuple[SettingPath, Any]]:
    return flagged(project, flag) if project else ()


def _as_problem(flaw: ProjectProblem) -> Problem:
    return Problem(**flaw._asdict())
