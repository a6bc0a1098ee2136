"""Declares the settings that name a folder in an S3 bucket, and the account that reaches it."""

from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from duto_i18n import tr
from duto_nodes.connections.buckets import BucketFolder, folder_setting
from duto_nodes.connections.server_url import ServerUrl
from duto_nodes.connections.tls import check_certificates
from duto_runtime import Settings, setting


def _check_credential(text: str) -> str:
    """Drops the line break that a pasted key often has. A credential travels in a header, which holds only ASCII."""
    credential = text.strip()
    if not (credential and credential.isascii() and credential.isprintable()):
        raise ValueError(tr("a credential is one line of ASCII text. Copy it again"))
    return credential


_Credential = Annotated[str, AfterValidator(_check_credential)]


class S3Settings(Settings):
    bucket: str = setting(
        description=tr("The bucket's name, without `s3://`. It must exist."),
        example="acme-dados",
        pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{1,253}[A-Za-z0-9]$",
    )
    folder: BucketFolder = folder_setting()
    url: ServerUrl | None = setting(
        None,
        description=tr("The address of a compatible store or a private endpoint, without the bucket. Omit it for AWS."),
        example="https://minio.example.com:9000",
    )
    region: str | None = setting(
        None,
        description=tr("The bucket's region. Without it, or if it is wrong, Duto uses the one that the store names."),
        example="sa-east-1",
        pattern=r"^[A-Za-z0-9][A-Za-z0-9-]{0,61}[A-Za-z0-9]$",
    )
    username: _Credential | None = setting(
        None,
        description=tr(
            "The access key's id. Without it, the machine's own credentials are used, as the AWS CLI finds them."
        ),
        example="AKIAIOSFODNN7EXAMPLE",
    )
    password: _Credential | None = setting(None, description=tr("The secret access key of `username`."), secret=True)
    session_token: _Credential | None = setting(
        None, description=tr("The session token that comes with a temporary access key."), secret=True
    )
    ca_certificate: Annotated[str, AfterValidator(check_certificates)] | None = setting(
        None, description=tr("The private authority that signed the store's certificate, as PEM text.")
    )

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError(tr("set both username and password, or neither"))
        if self.session_token is not None and self.username is None:
            raise ValueError(tr("session_token belongs to an access key. Set username and password too"))
        if (self.url or "").startswith("http:"):
            if self.username is None:
                raise ValueError(
                    tr("the machine's own credentials are never sent to http://. Set username and password")
                )
            if self.ca_certificate is not None:
                raise ValueError(tr("ca_certificate is set, but url is not encrypted. Start it with https://"))
        return self
