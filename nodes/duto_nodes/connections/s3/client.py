"""Makes the boto3 client, and classifies its errors."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Any

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from duto_i18n import join, tr
from duto_nodes.connections.s3.settings import S3Settings
from duto_runtime import Failure, Misconfigured, Unavailable

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

_TRANSIENT_STATUSES = (408, 409, 412, 429, 500, 502, 503, 504)
_TRANSIENT_CODES = ("BadDigest", "IncompleteBody", "InternalError", "NoSuchUpload", "RequestTimeout", "SlowDown")
_NETWORK_ERRORS = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)

_FIX_BY_CODE = {
    "NoSuchBucket": tr("Check that the bucket exists, and that url does not name it"),
    "InvalidAccessKeyId": tr("Check username. A temporary key also needs session_token, and another store needs url"),
    "SignatureDoesNotMatch": tr("Check password"),
    "RequestTimeTooSkewed": tr("Set this machine's clock right"),
    **dict.fromkeys(
        ("ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired"),
        tr("Set username, password and session_token to a new temporary key"),
    ),
    **dict.fromkeys(
        ("AuthorizationHeaderMalformed", "IllegalLocationConstraintException", "InvalidRegion", "PermanentRedirect"),
        tr("Set region to the bucket's"),
    ),
}
_PERMISSIONS_BY_OPERATION = {
    # Without s3:ListBucket, AWS answers 403 for a name that is free.
    **dict.fromkeys(("HeadObject", "GetObject"), "s3:GetObject, s3:ListBucket"),
    **dict.fromkeys(("PutObject", "CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload"), "s3:PutObject"),
    "AbortMultipartUpload": "s3:AbortMultipartUpload",
    "DeleteObject": "s3:DeleteObject",
    "ListObjectsV2": "s3:ListBucket",
}


@contextmanager
def connect(settings: S3Settings) -> Iterator["S3Client"]:
    """Gives a client, which connects when it is first used. It follows a store that names another region."""
    config = Config(
        signature_version="s3v4",
        # Few compatible stores have a host name for each bucket, and a certificate for it.
        s3={"addressing_style": "path" if settings.url else "auto"},
        # Many refuse the newer checksums that boto3 would add. Uploads carry Content-MD5, which all of them verify.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        # A second attempt covers a connection that was dropped while idle. The runtime handles longer outages.
        retries={"mode": "standard", "total_max_attempts": 2},
        connect_timeout=10,
        read_timeout=60,
        ignore_configured_endpoint_urls=True,  # type: ignore[call-arg]
    )
    with ExitStack() as stack:
        ca_path = None
        if settings.ca_certificate:  # boto3 takes it only as a file.
            ca_file = stack.enter_context(NamedTemporaryFile(buffering=0, suffix=".pem"))
            ca_file.write(settings.ca_certificate.encode())
            ca_path = ca_file.name
        session = boto3.Session(settings.username, settings.password, settings.session_token, settings.region)
        region = session.region_name or "us-east-1"
        client = session.client("s3", region, endpoint_url=settings.url, verify=ca_path, config=config)
        stack.callback(client.close)
        for operation in ("HeadBucket", "ListObjectsV2"):
            client.meta.events.register_first(f"before-parse.s3.{operation}", _refuse_web_server)
        yield client


def _refuse_web_server(response_dict: dict[str, Any], **_: object) -> None:
    """Raises if a plain web server answers, whose redirects boto3 would follow for ever in search of the region."""
    status, headers = response_dict["status_code"], response_dict["headers"]
    is_page = status in (200, 500) and "html" in headers.get(
        "content-type", ""
    )  # boto3 has already turned 200 into 500.
    is_redirect = status in (301, 302, 307) and "location" in headers and "x-amz-bucket-region" not in headers
    if is_page or is_redirect:
        raise Misconfigured(
            tr("the server answers with a web page or a redirect. Check url, with its port and https://")
        )


def status_of(error: ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def code_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    """Suppresses the store's errors that have one of these codes."""
    try:
        yield
    except ClientError as error:
        if code_of(error) not in codes:
            raise


def classify(error: Exception, address: str) -> Failure | None:
    if isinstance(error, ClientError):
        return _classify_reply(error, address)
    if isinstance(error, exceptions.NoCredentialsError):
        return Misconfigured(tr("this machine has no AWS credentials. Set username and password"))
    if isinstance(error, exceptions.SSLError) and "EOF" not in str(error):
        return Misconfigured(tr("TLS to S3 failed: {cause}. Check url and ca_certificate", cause=_one_line(error)))
    if isinstance(error, _NETWORK_ERRORS):
        return Unavailable(tr("cannot reach S3: {cause}", cause=_one_line(error)))
    if isinstance(error, BotoCoreError):
        return Misconfigured(tr("cannot use {address}: {cause}", address=address, cause=_one_line(error)))
    return None


def _classify_reply(error: ClientError, address: str) -> Failure:
    status, code = status_of(error), code_of(error)
    message = _one_line(error.response.get("Error", {}).get("Message") or "").rstrip(".")
    text = tr(
        "S3 answered {status} to {operation} for {address}: {reason}",
        status=status,
        operation=error.operation_name,
        address=address,
        reason=message if code.isdigit() else ": ".join([code, message]),
    )
    if status in _TRANSIENT_STATUSES or code in _TRANSIENT_CODES:
        return Unavailable(text)
    fix = _FIX_BY_CODE.get(code)
    if (code, error.operation_name) == ("NoSuchKey", "ListObjectsV2"):
        fix = _FIX_BY_CODE["NoSuchBucket"]
    if fix is None and status == 403 and (permissions := _PERMISSIONS_BY_OPERATION.get(error.operation_name)):
        fix = tr("The account needs {permissions}", permissions=permissions)
    return Misconfigured(join(". ", [text, fix]) if fix else text)


def _one_line(cause: object) -> str:
    return " ".join(str(cause)[:400].split())
