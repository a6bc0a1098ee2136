"""Reads and writes the files of a folder in an S3 bucket."""

import shutil
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from duto_i18n import tr
from duto_nodes.connections.buckets import folder_entries, prefix_of, probe_path
from duto_nodes.connections.filesystem import Entry, ReadableFolder
from duto_nodes.connections.s3.client import classify, connect, ignoring, status_of
from duto_nodes.connections.s3.settings import S3Settings
from duto_nodes.connections.s3.uploads import Upload, Uploads
from duto_runtime import Failure

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client


class S3Folder(ReadableFolder):
    """Its errors name the permission of the request that failed, so `reading` changes nothing."""

    _client: "S3Client"
    _uploads: Uploads

    def __init__(self, settings: S3Settings, *, reading: bool = False) -> None:
        self._settings = settings
        self._bucket = settings.bucket
        self._address = f"s3://{settings.bucket}/{settings.folder}"
        self._resources = ExitStack()
        self._proven: set[Upload] = set()

    def open(self) -> None:
        self._client = self._resources.enter_context(connect(self._settings))
        self._uploads = Uploads(self._client, self._bucket)
        with ignoring("AccessDenied"):  # The sign-in worked, but the account may not list.
            prefix = prefix_of(PurePosixPath(self._settings.folder))
            self._client.list_objects_v2(Bucket=self._bucket, Prefix=prefix, MaxKeys=1)

    def put(self, local: Path, path: PurePosixPath, content_type: str) -> bool:
        upload = self._uploads.for_size(local.stat().st_size)
        is_aws = self._settings.url is None
        if not is_aws:
            self._prove(upload)
        try:
            with local.open("rb") as file:
                upload(self._key(path), file, content_type)
            created = True
        except ClientError as error:
            # 409 is a race with another writer, which may yet fail. 404 is an upload that is gone, perhaps because it
            # was completed and the answer was lost. Only the object's presence shows that the file was already sent.
            name_is_taken = status_of(error) in (404, 409, 412) and self.find(path) is not None
            if not name_is_taken:
                raise
            created = False
        if upload == self._uploads.multipart:
            self._uploads.abort_unfinished(self._key(path))
        return created

    def _prove(self, upload: Upload) -> None:
        if upload not in self._proven:
            self._uploads.prove(upload, self._key(probe_path()))
            self._proven.add(upload)

    def size(self, path: PurePosixPath) -> int | None:
        entry = self.find(path)
        return None if entry is None else entry.size

    def find(self, path: PurePosixPath) -> Entry | None:
        """Finds only files, since a bucket's folders exist only in the names of its files."""
        with ignoring("404", "NoSuchKey"):
            head = self._client.head_object(Bucket=self._bucket, Key=self._key(path))
            return Entry(head["ContentLength"], False, head["LastModified"].timestamp(), head["ETag"])
        return None

    def entries(self, folder: PurePosixPath) -> dict[str, Entry]:
        prefix = prefix_of(self._settings.folder / folder)
        files: dict[str, Entry] = {}
        subprefixes: list[str] = []
        pages = self._client.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
            subprefixes += [each["Prefix"] for each in page.get("CommonPrefixes", [])]
            for item in page.get("Contents", []):
                # A listing may have fractions of a second, which `find` never has.
                modified = int(item["LastModified"].timestamp())
                files[item["Key"]] = Entry(item["Size"], False, float(modified), item["ETag"])
        return folder_entries(prefix, files, subprefixes)

    def get(self, path: PurePosixPath, local: Path) -> None:
        body = self._client.get_object(Bucket=self._bucket, Key=self._key(path))["Body"]
        with closing(body), local.open("wb") as file:
            shutil.copyfileobj(body, file, 1024 * 1024)

    def remove(self, path: PurePosixPath, entry: Entry) -> None:
        if not entry.is_same(self.find(path)):
            return
        delete = partial(self._client.delete_object, Bucket=self._bucket, Key=self._key(path))
        with ignoring("NotImplemented"):  # Not every store can make a delete conditional.
            with ignoring("NoSuchKey", "PreconditionFailed"):
                delete(IfMatch=entry.version)
            return
        delete()

    def move(self, path: PurePosixPath, entry: Entry, target: PurePosixPath) -> bool:
        if self.find(target):
            return False
        if entry.is_same(self.find(path)):
            self._uploads.copy(self._key(path), entry.version, self._key(target))
            self.remove(path, entry)
        return True

    def check_removing(self, folder: PurePosixPath, move_to: PurePosixPath | None) -> None:
        """Deletes a name that no file has, which is refused without the permission."""
        if move_to:
            self._uploads.start_and_abort(self._key(move_to / probe_path()))
        self._uploads.delete(self._key(folder / probe_path()), None)

    def check(self) -> str:
        self.find(probe_path())
        self._prove(self._uploads.put_object)
        self._prove(self._uploads.multipart)
        return tr(
            "may create and read files in {address}, and the store honours conditional writes", address=self._address
        )

    def close(self) -> None:
        self._resources.close()

    def classify(self, error: Exception) -> Failure | None:
        return classify(error, self._address)

    def _key(self, path: PurePosixPath) -> str:
        return str(self._settings.folder / path)
