"""Builds the Secret that a node's pods start from. It is immutable: new content gets a new name, and so new pods."""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Mapping

import msgspec

from duto_deploy.kubernetes.api import Object
from duto_deploy.kubernetes.names import labels_of, name_of
from duto_deploy.kubernetes.options import Options
from duto_deploy.runner import NodeRef, Workload
from duto_runtime.sdk.spec import STATUS_TOKEN_VARIABLE, Spec

SPEC_FILE = "spec.json"
SECRETS_FOLDER = "secrets"
VOLUME = "duto"


def immutable_secret(ref: NodeRef, content: Mapping[str, str], options: Options) -> Object:
    """Returns an immutable Secret whose name ends in a hash of its content."""
    digest = hmac.new(options.key.encode(), msgspec.json.encode(content, order="sorted"), "sha256").hexdigest()
    return {
        "metadata": {"name": f"{name_of(ref)}-{digest[:12]}", "labels": labels_of(ref, options.store)},
        "immutable": True,
        "data": {key: b64encode(value.encode()).decode() for key, value in content.items()},
    }


def status_token(ref: NodeRef, options: Options) -> str:
    """Returns the token for a node's `/status`, whose errors can quote messages.

    Any control plane replica can derive it.
    """
    return hmac.new(options.key.encode(), f"status {name_of(ref)}".encode(), "sha256").hexdigest()  # verbatim


def node_secret(workload: Workload, options: Options) -> Object:
    content = {SPEC_FILE: msgspec.json.encode(workload.spec).decode()}
    content |= {f"secret.{name}": value for name, value in workload.secrets.items()}
    content |= {f"env.{name}": value for name, value in options.environment.items()}
    content[f"env.{STATUS_TOKEN_VARIABLE}"] = status_token(workload.ref, options)
    return immutable_secret(workload.ref, content, options)


def volume(secret: str, workload: Workload) -> Object:
    files = [{"key": f"secret.{name}", "path": f"{SECRETS_FOLDER}/{name}"} for name in sorted(workload.secrets)]
    items = [{"key": SPEC_FILE, "path": SPEC_FILE}, *files]
    return {"name": VOLUME, "secret": {"secretName": secret, "defaultMode": 0o440, "items": items}}


def variables(secret: str, options: Options) -> list[Object]:
    return [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": f"env.{name}"}}}
        for name in sorted({*options.environment, STATUS_TOKEN_VARIABLE})
    ]


def mounted_secret(pod: Object) -> str | None:
    """Returns the name of the Secret that a pod, or a pod template, starts from."""
    volumes = pod["spec"].get("volumes", ())
    return next((each.get("secret", {}).get("secretName") for each in volumes if each["name"] == VOLUME), None)


def spec_in(secret: Object) -> Spec | None:
    try:
        return msgspec.json.decode(b64decode(secret["data"][SPEC_FILE]), type=Spec)
    except (KeyError, ValueError):
        return None
