"""Builds the names of a pipeline's topics and consumer groups, and checks the pipeline's own name."""

import re

from duto_i18n import tr

INTERNAL = "_duto"
"""The prefix of the topics that Duto keeps for its own use."""
FIRST_SUFFIX = "v1"
"""The group suffix of a new node that names none."""
SECRET_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"
NAME_RULE = tr(
    "A name has up to 50 lower-case letters, digits and hyphens, begins and ends with a letter or digit, "
    "and has no part like -n1"
)


def is_pipeline_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,48}[a-z0-9])?", name) is not None
        and re.search(r"-n\d+(-|$)", name) is None
    )


def qualified(pipeline: str, node: int, suffix: str) -> str:
    """Returns the full name of a node's topic or consumer group."""
    return f"{pipeline}-n{node}-{suffix}"


def pipeline_of(qualified_name: str) -> str:
    return re.split(r"-n\d+-", qualified_name)[0]


def state_topic(pipeline: str, node: int) -> str:
    return f"{INTERNAL}-{qualified(pipeline, node, 'state')}"


def dead_letter_topic(pipeline: str, node: int) -> str:
    return f"{INTERNAL}-{qualified(pipeline, node, 'dead-letters')}"


def redrive_topic(pipeline: str, node: int, generation: int) -> str:
    return f"{INTERNAL}-{qualified(pipeline, node, f'redrive-{generation}')}"


def changelog_topic(pipeline: str, node: int, generation: int) -> str:
    return f"{INTERNAL}-{qualified(pipeline, node, f'changelog-{generation}')}"


def build_topic(pipeline: str, node: int) -> str:
    return f"{INTERNAL}-{qualified(pipeline, node, 'build')}"


def delivery_ids_topic(pipeline: str, node: int) -> str:
    return f"{INTERNAL}-{qualified(pipeline, node, 'delivery-ids')}"
