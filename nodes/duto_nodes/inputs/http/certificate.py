"""Loads the certificate and key for HTTPS."""

import os
import ssl
from typing import NoReturn

from duto_i18n import tr


def server_context(certificate: str, private_key: str) -> ssl.SSLContext:
    """Raises `ValueError` unless the two are a pair. OpenSSL reads only files, so it gets one that is in memory."""

    def refuse_passphrase() -> NoReturn:
        raise ValueError(tr("private_key has a passphrase. Remove it with: openssl pkey -in KEY.pem"))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    with os.fdopen(os.memfd_create("certificate"), "w", encoding="utf-8") as pem:
        print(certificate.strip(), private_key.strip(), sep="\n", file=pem, flush=True)
        try:
            context.load_cert_chain(f"/proc/self/fd/{pem.fileno()}", password=refuse_passphrase)
        except ssl.SSLError as error:
            if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                problem = tr("private_key is not the key of the first certificate in certificate. Give a matching pair")
            else:
                problem = tr(
                    "certificate or private_key cannot be used ({reason}). Give the whole of each PEM file",
                    reason=error.reason or "PEM",
                )
            raise ValueError(problem) from None
    return context
