"""What the operator opens to functions, and what stays closed to them wherever it lies."""

import os
from contextlib import suppress
from pathlib import Path

from duto_controlplane.config.home import Home
from duto_controlplane.config.settings import NodeSettings, ServerSettings
from duto_deploy.host.processes import child_environment
from duto_deploy.local.secrets import secrets_pattern
from duto_deploy.programs import default_cache
from duto_runtime.sandbox import Grants


def grants_of(settings: NodeSettings) -> Grants:
    """For the processes of this machine."""
    read, write = (
        [os.path.realpath(path) for path in paths] for paths in (settings.sandbox_read, settings.sandbox_write)
    )
    home = Home(settings.home).path
    withheld = [home, default_cache(), secrets_pattern(write)]
    with suppress(OSError):  # A part of the home may have been moved to another disk.
        withheld += filter(Path.is_symlink, home.iterdir())
    if isinstance(settings, ServerSettings) and settings.kafka_key_file:
        withheld.append(settings.kafka_key_file)
    return Grants(read, write, [os.path.realpath(path) for path in withheld])


def inherited_variables(settings: NodeSettings) -> list[str]:
    return [name.strip() for name in settings.node_env.split(",")]


def node_environment(settings: NodeSettings, owner: str | None = None) -> dict[str, str]:
    return child_environment(inherited_variables(settings), owner) | grants_of(settings).variables()
