"""A throwaway certificate authority, for tests of TLS."""

import subprocess

from flowkeel.wire.channels import Tls


def issue_certificates(directory):
    """A new CA and one certificate of its signing, good for loopback as both server and client."""
    directory.mkdir(parents=True, exist_ok=True)

    def make(name, *options):
        key = [
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:prime256v1",
            "-nodes",
            "-keyout",
            f"{name}.key",
        ]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    make("ca", "-addext", "keyUsage=keyCertSign")
    make(
        "service",
        *("-CA", "ca.pem", "-CAkey", "ca.key"),
        *("-addext", "basicConstraints=critical,CA:FALSE"),
        *("-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"),
    )
    return Tls(directory / "ca.pem", directory / "service.pem", directory / "service.key")
