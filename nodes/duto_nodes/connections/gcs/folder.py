"""A folder in a bucket."""

import json
import os
import re
import uuid
from base64 import b64encode
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import google.auth
import google_crc32c
import requests
from google.api_core.exceptions import Forbidden, GoogleAPICallError, PreconditionFailed, RetryError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import (
    DefaultCredentialsError,
    GoogleAuthError,
    InvalidOperation,
    RefreshError,
    TransportError,
)
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption
from google.cloud.storage.retry import DEFAULT_RETRY
from google.oauth2 import service_account

from duto_i18n import tr
from duto_nodes.connections.filesystem import Entry, ReadableFolder
from duto_nodes.connections.gcs.settings import GcsSettings
from duto_runtime import Failure, Misconfigured, Unavailable

CHUNK_BYTES = 8 * 1024 * 1024
"""The most of a file that is in memory at a time."""

# A second of retries covers a connection that was dropped while idle. Longer waits are the runtime's.
_PATIENCE = {"timeout": 60, "retry": DEFAULT_RETRY.with_delay(initial=0.1, maximum=0.5).with_timeout(1)}
_PASSING_STATUSES = (408, 410, 429, 499, 500, 502, 503, 504)
_UPLOAD_ID = re.compile(r"upload_id=[\w-]+")
"""Whoever knows one can write to the upload."""


class GcsFolder(ReadableFolder):
    def __init__(self, settings: GcsSettings, *, reading: bool = False) -> None:
        self._right = "list" if reading else "create"
        self._settings = settings
        self._place = f"gs://{settings.bucket}/{settings.folder}"
        self._client: Any = None

    def open(self) -> None:
        settings = self._settings
        # Or the client would ask for the bucket's details from a thread of its own, only to label traces.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        credentials = credentials_for(settings)
        self._client = Client(project=None, credentials=credentials, client_options={"api_endpoint": settings.url})
        with suppress(Forbidden):  # Signed in, as an account that may not list.
            next(self._client.list_blobs(settings.bucket, prefix=settings.folder, max_results=1, **_PATIENCE), None)

    def put(self, local: Path, path: PurePosixPath, content_type: str) -> bool:
        blob = self._blob(path)
        blob.crc32c = _crc32c(local)  # Known beforehand, so the server refuses a damaged upload before it shows.
        try:
            blob.upload_from_filename(str(local), content_type, if_generation_match=0, checksum="crc32c", **_PATIENCE)
        except (PreconditionFailed, Forbidden):
            # An account that may not delete can get 403 for a name that is taken. A policy can give either answer.
            if self.size(path) is None:
                raise
            return False
        return True

    def size(self, path: PurePosixPath) -> int | None:
        blob = self._client.bucket(self._settings.bucket).get_blob(self._name(path), **_PATIENCE)
        return None if blob is None else int(blob.size or 0)

    def find(self, path: PurePosixPath) -> Entry | None:
        """Files alone: a bucket has no folders but in its files' names."""
        blob = self._client.bucket(self._settings.bucket).get_blob(self._name(path), **_PATIENCE)
        return None if blob is None else _entry(blob)

    def entries(self, folder: PurePosixPath) -> dict[str, Entry]:
        prefix = "".join(f"{part}/" for part in (self._settings.folder / folder).parts)
        blobs = self._client.list_blobs(self._settings.bucket, prefix=prefix, delimiter="/", **_PATIENCE)
        files = {blob.name.removeprefix(prefix): _entry(blob) for blob in blobs}
        folders = {name.removeprefix(prefix).rstrip("/"): Entry(0, is_folder=True) for name in blobs.prefixes}
        return {name: entry for name, entry in (folders | files).items() if name not in ("", ".", "..")}

    def get(self, path: PurePosixPath, local: Path) -> None:
        blob = self._client.bucket(self._settings.bucket).blob(self._name(path))  # A chunked download has no checksum.
        blob.download_to_filename(str(local), raw_download=True, checksum="crc32c", **_PATIENCE)

    def check(self) -> str:
        """An upload that is begun and never finished proves the permission, and makes no object."""
        probe = PurePosixPath(f".duto-check-{uuid.uuid4().hex}")
        self._blob(probe).create_resumable_upload_session(if_generation_match=0, **_PATIENCE)
        self.size(probe)
        return tr("may create and read files in {place}", place=self._place)

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def classify(self, error: Exception) -> Failure | None:
        cause = error.cause if isinstance(error, RetryError) else error
        if isinstance(cause, RefreshError):
            if cause.retryable or isinstance(cause.__cause__, TransportError):
                return Unavailable(f"cannot sign in to Google for now: {_brief(cause.args[0])}")
            return Misconfigured(f"Google refused the credentials: {_brief(cause.args[0])}. Check that the key is live")
        if isinstance(cause, InvalidOperation):  # The client met a 401, and has no credentials to renew.
            return Misconfigured(tr("the server at url answered 401. Set credentials, or start url with https://"))
        if isinstance(cause, DataCorruption):
            return Unavailable(tr("a file was damaged on its way to or from {place}", place=self._place))
        if isinstance(cause, requests.exceptions.SSLError) and "EOF" not in str(cause):
            return Misconfigured(f"TLS to Cloud Storage failed: {_brief(cause)}. Check url")
        if isinstance(cause, requests.RequestException | TransportError | ConnectionError | TimeoutError):
            return Unavailable(f"cannot reach Cloud Storage: {_brief(cause)}")
        response = getattr(cause, "response", None)
        if isinstance(response, requests.Response):
            return self._refusal(response.status_code, _reason(response))
        if isinstance(cause, GoogleAPICallError):
            return self._refusal(cause.code or 0, _brief(cause.message))
        return Unavailable(f"cannot reach Cloud Storage: {_brief(cause)}") if isinstance(error, RetryError) else None

    def _refusal(self, status: int, reason: str) -> Failure:
        text = f"Cloud Storage answered {status} for {self._place}: {reason.rstrip('.')}"
        if status in _PASSING_STATUSES or (status == 400 and "CRC32C" in reason.upper()):
            return Unavailable(text)
        advice = {
            401: tr(". Check credentials"),
            403: tr(
                ". The account needs storage.objects.{right} and storage.objects.get on the bucket", right=self._right
            ),
            404: tr(". Check that the bucket {bucket} exists", bucket=self._settings.bucket),
        }
        return Misconfigured(text + advice.get(status, ""))

    def _name(self, path: PurePosixPath) -> str:
        return str(self._settings.folder / path)

    def _blob(self, path: PurePosixPath) -> Any:
        return self._client.bucket(self._settings.bucket).blob(self._name(path), chunk_size=CHUNK_BYTES)


def _entry(blob: Any) -> Entry:
    return Entry(int(blob.size or 0), False, blob.updated.timestamp(), str(blob.generation))


def _crc32c(local: Path) -> str:
    checksum: Any = google_crc32c.Checksum()  # type: ignore[no-untyped-call]
    with local.open("rb") as file:
        while block := file.read(1024 * 1024):
            checksum.update(block)
    return b64encode(checksum.digest()).decode()


def _reason(response: requests.Response) -> str:
    try:
        return _brief(response.json()["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return _brief(response.text or response.reason)


def _brief(cause: object) -> str:
    return " ".join(_UPLOAD_ID.sub("upload_id=***", str(cause))[:400].split())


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
