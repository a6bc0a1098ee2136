"""Checks a project's name without importing the medallion engine, which is too slow for the CLI's start."""

import re

from duto_i18n import tr

NAME_RULE = tr(
    "A name has up to 50 lower-case letters, digits, hyphens and underscores, and begins with a letter or digit"
)


def is_project_name(name: str) -> bool:
    return re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,49}", name) is not None
