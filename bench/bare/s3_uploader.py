"""A bare loop over boto3, with checksums and conditional writes. `file_loop.run` names its arguments."""

import hashlib
from base64 import b64encode

import boto3
from botocore.config import Config

from bench.bare import file_loop


def main() -> None:
    settings = file_loop.settings()
    session = boto3.Session(settings["username"], settings["password"], region_name=settings["region"])
    config = Config(request_checksum_calculation="when_required")
    client = session.client("s3", endpoint_url=settings["url"], config=config)

    def upload(name: str, content: bytes) -> None:
        checksum = b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
        client.put_object(Bucket=settings["bucket"], Key=name, Body=content, ContentMD5=checksum, IfNoneMatch="*")

    file_loop.run(upload)


if __name__ == "__main__":
    main()
