"""Who a client signs in as."""

import json
from typing import Any

import google.auth
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from google.oauth2 import service_account

from duto_i18n import tr
from duto_nodes.connections.gcs.settings import GcsSettings
from duto_runtime import Misconfigured

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
_FIX = tr("Use the whole JSON file of a service account's key")


def credentials_for(settings: GcsSettings) -> Any:
    if settings.credentials is not None:
        return _service_account(settings.credentials)
    if settings.url and settings.url.startswith("http:"):
        return AnonymousCredentials()  # type: ignore[no-untyped-call]
    try:
        return google.auth.default(scopes=_SCOPES)[0]
    except DefaultCredentialsError:
        raise Misconfigured(
            tr(
                "this machine has no usable Google credentials. Set credentials, or point "
                "GOOGLE_APPLICATION_CREDENTIALS at a key file before starting Duto"
            )
        ) from None


def _service_account(text: str) -> Any:
    """Google's other kinds of credentials can name files to read and programs to run. Errors may quote the key."""
    try:
        key = json.loads(text.encode())
    except (ValueError, RecursionError):
        raise Misconfigured(tr("credentials is not JSON. {fix}", fix=_FIX)) from None
    if not isinstance(key, dict) or key.get("type") != "service_account":
        raise Misconfigured(tr('credentials does not have "type": "service_account". {fix}', fix=_FIX))
    try:
        return service_account.Credentials.from_service_account_info(key, scopes=_SCOPES)  # type: ignore[no-untyped-call]
    except (ValueError, TypeError, AttributeError, GoogleAuthError):
        raise Misconfigured(
            tr("credentials lacks client_email, token_uri or a valid private_key. {fix}", fix=_FIX)
        ) from None
