"""A server's TLS files, checked at start-up: gRPC itself would only fail each handshake."""

import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from flowkeel.model.errors import FlowkeelError


@dataclass(frozen=True)
class ServerTls:
    """With `client_ca`, every client must show a certificate that it signed."""

    certificate: Path
    key: Path
    client_ca: Path | None = None

    def credentials(self) -> grpc.ServerCredentials:
        check_pair(self.certificate, self.key)
        if self.client_ca:
            check_ca(self.client_ca)
        return grpc.ssl_server_credentials(
            [(self.key.read_bytes(), self.certificate.read_bytes())],
            self.client_ca.read_bytes() if self.client_ca else None,
            require_client_auth=self.client_ca is not None,
        )


def check_pair(certificate: Path, key: Path) -> None:
    try:
        # An empty password, or an encrypted key would make OpenSSL prompt for one.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise _unusable(
            f"a PEM certificate in {certificate} and its unencrypted key in {key}", error
        ) from None


def check_ca(ca: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(ca)
    except OSError as error:
        raise _unusable(f"PEM certificates in {ca}", error) from None


def _unusable(expected: str, error: OSError) -> FlowkeelError:
    found = (error.reason or "not PEM") if isinstance(error, ssl.SSLError) else str(error.strerror)
    return FlowkeelError("validation_error", f"expected {expected}: {found.replace('_', ' ').lower()}")
