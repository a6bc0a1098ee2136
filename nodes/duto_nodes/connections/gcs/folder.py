"""Reads and writes the files of a folder in a bucket, and signs in to Google."""

import json
import os
import re
from base64 import b64encode
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import google.auth
import google_crc32c
import requests
from google.api_core.exceptions import Forbidden, GoogleAPICallError, NotFound, PreconditionFailed, RetryError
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

from duto_i18n import join, tr
from duto_nodes.connections.buckets import folder_entries, prefix_of, probe_path
from duto_nodes.connections.filesystem import Entry, ReadableFolder
from duto_nodes.connections.gcs.settings import GcsSettings
from duto_runtime import Failure, Misconfigured, Unavailable

CHUNK_BYTES = 8 * 1024 * 1024
"""The largest part of a file that is in memory at a time."""

# A second of retries covers a connection that was dropped while idle. The runtime handles longer outages.
_REQUEST_OPTIONS = {"timeout": 60, "retry": DEFAULT_RETRY.with_delay(initial=0.1, maximum=0.5).with_timeout(1)}
_TRANSIENT_STATUSES = (408, 410, 429, 499, 500, 502, 503, 504)
_PERMISSIONS_BY_METHOD = {"POST": "storage.objects.create", "DELETE": "storage.objects.delete"}
_UPLOAD_ID = re.compile(r"upload_id=[\w-]+")
"""An upload's id is a secret, since whoever knows it can write to the upload."""

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
_CREDENTIALS_FIX = tr("Use the whole JSON file of a service account's key")


class GcsFolder(ReadableFolder):
    def __init__(self, settings: GcsSettings, *, reading: bool = False) -> None:
        self._permission = "storage.objects.list" if reading else "storage.objects.create"
        self._settings = settings
        self._address = f"gs://{settings.bucket}/{settings.folder}"
        self._client: Any = None

    def open(self) -> None:
        settings = self._settings
        # Otherwise the client would ask for the bucket's details from a thread of its own, only to label traces.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        credentials = _credentials_for(settings)
        self._client = Client(project=None, credentials=credentials, client_options={"api_endpoint": settings.url})
        with suppress(Forbidden):  # The sign-in worked, but the account may not list.
            next(
                self._client.list_blobs(settings.bucket, prefix=settings.folder, max_results=1, **_REQUEST_OPTIONS),
                None,
            )

    def put(self, local: Path, path: PurePosixPath, content_type: str) -> bool:
        blob = self._blob(path)
        # With the checksum known beforehand, the server refuses a damaged upload before it becomes visible.
        blob.crc32c = _crc32c(local)
        try:
            blob.upload_from_filename(
                str(local), content_type, if_generation_match=0, checksum="crc32c", **_REQUEST_OPTIONS
            )
        except (PreconditionFailed, Forbidden):
            # An account that may not delete can get 403 for a name that is taken, and a policy can give either error
            # for a name that is free. So only the object's presence shows that the file was already sent.
            name_is_taken = self.size(path) is not None
            if not name_is_taken:
                raise
            return False
        return True

    def size(self, path: PurePosixPath) -> int | None:
        blob = self._client.bucket(self._settings.bucket).get_blob(self._object_name(path), **_REQUEST_OPTIONS)
        return None if blob is None else int(blob.size or 0)

    def find(self, path: PurePosixPath) -> Entry | None:
        """Finds only files, since a bucket's folders exist only in the names of its files."""
        blob = self._client.bucket(self._settings.bucket).get_blob(self._object_name(path), **_REQUEST_OPTIONS)
        return None if blob is None else _entry(blob)

    def entries(self, folder: PurePosixPath) -> dict[str, Entry]:
        prefix = prefix_of(self._settings.folder / folder)
        blobs = self._client.list_blobs(self._settings.bucket, prefix=prefix, delimiter="/", **_REQUEST_OPTIONS)
        files = {blob.name: _entry(blob) for blob in blobs}  # The prefixes are known only after this.
        return folder_entries(prefix, files, list(blobs.prefixes))

    def get(self, path: PurePosixPath, local: Path) -> None:
        blob = self._client.bucket(self._settings.bucket).blob(
            self._object_name(path)
        )  # A chunked download has no checksum.
        blob.download_to_filename(str(local), raw_download=True, checksum="crc32c", **_REQUEST_OPTIONS)

    def remove(self, path: PurePosixPath, entry: Entry) -> None:
        if entry.is_same(self.find(path)):
            with suppress(NotFound, PreconditionFailed):
                self._blob(path).delete(if_generation_match=int(entry.version), **_REQUEST_OPTIONS)

    def move(self, path: PurePosixPath, entry: Entry, target: PurePosixPath) -> bool:
        if self.find(target):
            return False
        if not entry.is_same(self.find(path)):
            return True
        rewrite = partial(
            self._blob(target).rewrite,
            self._blob(path),
            if_generation_match=0,
            if_source_generation_match=int(entry.version),
            **_REQUEST_OPTIONS,
        )
        token = rewrite()[0]
        while token:
            token = rewrite(token=token)[0]
        self.remove(path, entry)
        return True

    def check_removing(self, folder: PurePosixPath, move_to: PurePosixPath | None) -> None:
        """Deletes a name that no file has, which is refused without the permission."""
        if move_to:
            self._check_creating(move_to / probe_path())
        with suppress(NotFound):
            self._blob(folder / probe_path()).delete(**_REQUEST_OPTIONS)

    def check(self) -> str:
        self._check_creating(probe_path())
        return tr("may create and read files in {address}", address=self._address)

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def classify(self, error: Exception) -> Failure | None:
        cause = error.cause if isinstance(error, RetryError) else error
        if isinstance(cause, RefreshError):
            if cause.retryable or isinstance(cause.__cause__, TransportError):
                return Unavailable(tr("cannot sign in to Google for now: {error}", error=_one_line(cause.args[0])))
            return Misconfigured(
                tr(
                    "Google refused the credentials: {error}. Check that the key is active",
                    error=_one_line(cause.args[0]),
                )
            )
        if isinstance(cause, InvalidOperation):  # The client got a 401, and has no credentials to renew.
            return Misconfigured(tr("the server at url answered 401. Set credentials, or start url with https://"))
        if isinstance(cause, DataCorruption):
            return Unavailable(tr("a file was damaged on its way to or from {address}", address=self._address))
        if isinstance(cause, requests.exceptions.SSLError) and "EOF" not in str(cause):
            return Misconfigured(tr("TLS to Cloud Storage failed: {error}. Check url", error=_one_line(cause)))
        if isinstance(cause, requests.RequestException | TransportError | ConnectionError | TimeoutError):
            return Unavailable(tr("cannot reach Cloud Storage: {error}", error=_one_line(cause)))
        response = getattr(cause, "response", None)
        if isinstance(response, requests.Response):
            return self._classify_status(response.status_code, _error_message(response), response.request.method)
        if isinstance(cause, GoogleAPICallError):
            return self._classify_status(cause.code or 0, _one_line(cause.message))
        if isinstance(error, RetryError):
            return Unavailable(tr("cannot reach Cloud Storage: {error}", error=_one_line(cause)))
        return None

    def _check_creating(self, probe: PurePosixPath) -> None:
        """Starts an upload and never finishes it, which verifies the permission and makes no object."""
        self._blob(probe).create_resumable_upload_session(if_generation_match=0, **_REQUEST_OPTIONS)
        self.size(probe)

    def _classify_status(self, status: int, reason: str, method: str | None = None) -> Failure:
        permission = _PERMISSIONS_BY_METHOD.get(method or "", self._permission)
        text = tr(
            "Cloud Storage answered {status} for {address}: {reason}",
            status=status,
            address=self._address,
            reason=reason.rstrip("."),
        )
        was_damaged_in_transit = status == 400 and "CRC32C" in reason.upper()
        if status in _TRANSIENT_STATUSES or was_damaged_in_transit:
            return Unavailable(text)
        fixes = {
            401: tr("Check credentials"),
            403: tr("The account needs {permission} and storage.objects.get on the bucket", permission=permission),
            404: tr("Check that the bucket {bucket} exists", bucket=self._settings.bucket),
        }
        return Misconfigured(join(". ", [text, fixes[status]]) if status in fixes else text)

    def _object_name(self, path: PurePosixPath) -> str:
        return str(self._settings.folder / path)

    def _blob(self, path: PurePosixPath) -> Any:
        return self._client.bucket(self._settings.bucket).blob(self._object_name(path), chunk_size=CHUNK_BYTES)


def _entry(blob: Any) -> Entry:
    return Entry(int(blob.size or 0), False, blob.updated.timestamp(), str(blob.generation))


def _crc32c(local: Path) -> str:
    checksum: Any = google_crc32c.Checksum()  # type: ignore[no-untyped-call]
    with local.open("rb") as file:
        while block := file.read(1024 * 1024):
            checksum.update(block)
    return b64encode(checksum.digest()).decode()


def _error_message(response: requests.Response) -> str:
    try:
        return _one_line(response.json()["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return _one_line(response.text or response.reason)


def _one_line(cause: object) -> str:
    """Truncates an error to one line, with upload ids redacted."""
    return " ".join(_UPLOAD_ID.sub("upload_id=***", str(cause))[:400].split())


def _credentials_for(settings: GcsSettings) -> Any:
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
    """Accepts only a service account's key. Google's other credentials can name files to read and programs to run.

    Google's own errors may quote the key, so none is passed on.
    """
    try:
        key = json.loads(text.encode())
    except (ValueError, RecursionError):
        raise Misconfigured(tr("credentials is not JSON. {fix}", fix=_CREDENTIALS_FIX)) from None
    if not isinstance(key, dict) or key.get("type") != "service_account":
        raise Misconfigured(tr('credentials does not have "type": "service_account". {fix}', fix=_CREDENTIALS_FIX))
    try:
        return service_account.Credentials.from_service_account_info(key, scopes=_SCOPES)  # type: ignore[no-untyped-call]
    except (ValueError, TypeError, AttributeError, GoogleAuthError):
        raise Misconfigured(
            tr("credentials lacks client_email, token_uri or a valid private_key. {fix}", fix=_CREDENTIALS_FIX)
        ) from None
