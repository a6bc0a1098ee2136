"""Creates objects without ever replacing one, and proves that a store lets a client do so."""

import hashlib
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import IO, TYPE_CHECKING, Any

from botocore.exceptions import BotoCoreError, ClientError

from duto_i18n import tr
from duto_nodes.connections.buckets import PROBE_PREFIX
from duto_nodes.connections.s3.client import code_of, ignoring, status_of
from duto_runtime import Misconfigured

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client
    from types_boto3_s3.type_defs import CompletedPartTypeDef

MULTIPART_BYTES = 96 * 1024 * 1024
"""A smaller file is streamed in one request, of which a kill leaves nothing behind."""
PART_BYTES = 16 * 1024 * 1024
"""The part of a larger file that is in memory at a time. It grows only for a file that would exceed `MAX_PARTS`."""
MAX_PARTS = 10_000

Upload = Callable[[str, IO[bytes], str], str | None]
"""Takes a key, a file and its content type. Returns the new object's version, if the bucket keeps versions."""


class Uploads:
    """Uploads to one bucket. Each upload has a checksum, and gets 412 if its key exists."""

    def __init__(self, client: "S3Client", bucket: str) -> None:
        self._client = client
        self._bucket = bucket

    def for_size(self, size: int) -> Upload:
        return self.put_object if size < MULTIPART_BYTES else self.multipart

    def put_object(self, key: str, file: IO[bytes], content_type: str) -> str | None:
        reply = self._client.put_object(
            Bucket=self._bucket, Key=key, Body=file, ContentType=content_type, ContentMD5=_md5(file), IfNoneMatch="*"
        )
        return reply.get("VersionId")

    def multipart(self, key: str, file: IO[bytes], content_type: str) -> str | None:
        part_bytes = max(PART_BYTES, file.seek(0, 2) // MAX_PARTS + 1)
        file.seek(0)
        with self._started(key, content_type) as upload:
            parts: list[CompletedPartTypeDef] = []
            while (part := BytesIO(file.read(part_bytes))).getvalue():
                number = len(parts) + 1
                reply = self._client.upload_part(**upload, PartNumber=number, Body=part, ContentMD5=_md5(part))
                parts.append({"PartNumber": number, "ETag": reply["ETag"]})
            done = self._client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts}, IfNoneMatch="*")
        return done.get("VersionId")

    def copy(self, source: str, etag: str, key: str) -> None:
        """Copies an object within the store, if it still has this ETag. Only a copy in parts works at any size."""
        head = self._client.head_object(Bucket=self._bucket, Key=source, IfMatch=etag)
        size = head["ContentLength"]
        origin: dict[str, Any] = {"CopySource": {"Bucket": self._bucket, "Key": source}, "CopySourceIfMatch": etag}
        part_bytes = max(MULTIPART_BYTES, size // MAX_PARTS + 1)
        with self._started(key, head.get("ContentType", "application/octet-stream")) as upload:
            parts: list[CompletedPartTypeDef] = []
            for number, start in enumerate(range(0, size, part_bytes), 1):
                if size > part_bytes:  # AWS refuses a range of a small object.
                    origin["CopySourceRange"] = f"bytes={start}-{min(start + part_bytes, size) - 1}"
                reply = self._client.upload_part_copy(**upload, **origin, PartNumber=number)
                parts.append({"PartNumber": number, "ETag": reply["CopyPartResult"]["ETag"]})
            self._client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts}, IfNoneMatch="*")

    @contextmanager
    def _started(self, key: str, content_type: str) -> Iterator[dict[str, Any]]:
        """Starts a multipart upload, and aborts it if the block fails."""
        started = self._client.create_multipart_upload(Bucket=self._bucket, Key=key, ContentType=content_type)
        upload: dict[str, Any] = {"Bucket": self._bucket, "Key": key, "UploadId": started["UploadId"]}
        try:
            yield upload
        except Exception:
            with suppress(ClientError, BotoCoreError):  # The first error says more, and the retry cleans up.
                self._client.abort_multipart_upload(**upload)
            raise

    def abort_unfinished(self, key: str) -> None:
        """Frees the parts that killed attempts left, if the account may. The key must exist, so none can finish."""
        with ignoring("AccessDenied", "NotImplemented"):
            for upload in self._client.list_multipart_uploads(Bucket=self._bucket, Prefix=key).get("Uploads", []):
                if upload["Key"] == key:
                    with ignoring("NoSuchUpload"):
                        self._client.abort_multipart_upload(Bucket=self._bucket, Key=key, UploadId=upload["UploadId"])

    def prove(self, upload: Upload, key: str) -> None:
        """Creates an unused key twice, requires 412 the second time, and deletes it."""
        operation = "PutObject" if upload == self.put_object else "CompleteMultipartUpload"
        self._require_cleanup(key, multipart=upload == self.multipart)
        versions: list[str | None] = []
        try:
            for _ in range(2):
                versions.append(upload(key, BytesIO(b"duto"), "text/plain"))
        except ClientError as error:
            if status_of(error) == 412 and self._exists(key):
                return
            if status_of(error) in (412, 501) or code_of(error) == "NotImplemented":
                raise Misconfigured(_unsupported(operation, refused=True)) from None
            raise
        finally:
            for version in set(versions) or {None}:
                self.delete(key, version)
        raise Misconfigured(_unsupported(operation, refused=False))

    def _exists(self, key: str) -> bool:
        with ignoring("404", "NoSuchKey"):
            self._client.head_object(Bucket=self._bucket, Key=key)
            return True
        return False

    def _require_cleanup(self, key: str, *, multipart: bool) -> None:
        """Verifies that a probe can be removed, before there is one."""
        try:
            self.delete(key, None)
        except ClientError as error:
            if code_of(error) != "AccessDenied":
                raise
            pattern = f"{self._bucket}/{key.rpartition(PROBE_PREFIX)[0]}{PROBE_PREFIX}*"
            raise Misconfigured(
                tr(
                    "Duto tries the store's conditional writes on a small file, which it then deletes. "
                    "The account needs s3:DeleteObject on {pattern}",
                    pattern=pattern,
                )
            ) from None
        if multipart:
            with ignoring("NoSuchUpload", "InvalidArgument"):
                self._client.abort_multipart_upload(Bucket=self._bucket, Key=key, UploadId="none")

    def start_and_abort(self, key: str) -> None:
        """Verifies the permissions of a multipart upload, and makes no object."""
        with self._started(key, "text/plain") as upload:
            self._client.abort_multipart_upload(**upload)

    def delete(self, key: str, version: str | None) -> None:
        """Deletes an object. In a bucket that keeps versions, it also removes every trace that the account may."""
        marker = self._client.delete_object(Bucket=self._bucket, Key=key).get("VersionId")
        for trace in filter(None, [version, marker]):
            try:
                self._client.delete_object(Bucket=self._bucket, Key=key, VersionId=trace)
            except ClientError:
                return  # The marker must stay while the version does, to hide it.


def _unsupported(operation: str, *, refused: bool) -> str:
    fix = tr("Upgrade the store, or use another. For Google Cloud Storage, use output.gcs")
    if refused:
        return tr(
            "the store refuses conditional writes in {operation}, without which a file could be overwritten. {fix}",
            operation=operation,
            fix=fix,
        )
    return tr(
        "the store ignores conditional writes in {operation}, so a file could be overwritten. {fix}",
        operation=operation,
        fix=fix,
    )


def _md5(file: IO[bytes]) -> str:
    """Returns the Content-MD5 of a file, and rewinds it."""
    digest = hashlib.md5(usedforsecurity=False)
    while block := file.read(1024 * 1024):
        digest.update(block)
    file.seek(0)
    return b64encode(digest.digest()).decode()
