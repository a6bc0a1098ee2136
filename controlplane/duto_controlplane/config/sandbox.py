"""Works out the paths and environment variables that sandboxed functions get from the operator's settings."""

import os
from contextlib import suppress
from pathlib import Path

from duto_controlplane.config.home import Home
from duto_controlplane.config.settings import NodeSettings, ServerSettings
from duto_deploy.host.processes import child_environment
from duto_deploy.local.secrets import secrets_pattern
from duto_deploy.programs import default_cache
from duto_runtime.sandbox import Grants


def sandbox_grants(settings: NodeSettings) -> Grants:
    """Returns the paths of this machine that functions may use, and those that stay closed even inside them."""
    read = [os.path.realpath(path) for path in settings.sandbox_read]
    write = [os.path.realpath(path) for path in settings.sandbox_write]
    home = Home(settings.home).path
    withheld = [home, default_cache(), secrets_pattern(write)]
    with suppress(OSError):  # A part of the home may have been moved to another disk.
        withheld += filter(Path.is_symlink, home.iterdir())
    if isinstance(settings, ServerSettings) and settings.kafka_key_file:
        withheld.append(settings.kafka_key_file)
    return Grants(read, write, [os.path.realpath(path) for path in withheld])


def inherited_variable_names(settings: NodeSettings) -> list[str]:
    return [name.strip() for name in settings.node_env.split(",")]


def node_environment(settings: NodeSettings, owner: str | None = None) -> dict[str, str]:
    return child_environment(inherited_variable_names(settings), owner) | sandbox_grants(settings).variables()
