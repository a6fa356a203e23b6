"""This machine's PostgreSQL and NATS, set up as a deployment expects to find them."""

import re
import shutil
from pathlib import Path

from tests.support.certificates import issue_certificates
from tests.support.servers import Nats, Postgres


class Backends:
    """PostgreSQL offers TLS with `tls`, and asks every user but its own for a password."""

    def __init__(self, directory):
        self.tls = issue_certificates(directory)
        self.postgres = Postgres(ssl="on", ssl_cert_file="../service.pem", ssl_key_file="../service.key")
        for source in (self.tls.certificate, self.tls.key):
            copy = Path(shutil.copy(source, self.postgres.directory))
            shutil.chown(copy, self.postgres.directory.stat().st_uid)
        (self.postgres.directory / "data" / "pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )

    def __enter__(self):
        self.postgres.start()
        return self

    def __exit__(self, *exception):
        self.postgres.close()

    def create_database(self, name, user, password):
        """Empty, and owned by a user with no other rights. Returns its URL."""
        self.postgres.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
        self.postgres.execute(f"DROP ROLE IF EXISTS {user}; CREATE ROLE {user} LOGIN PASSWORD '{password}'")
        self.postgres.execute(f"CREATE DATABASE {name} OWNER {user}")
        return f"postgresql://{user}:{password}@127.0.0.1:{self.postgres.port}/{name}"

    def create_as_the_image_does(self, variables):
        self.create_database(*(variables[f"POSTGRES_{part}"] for part in ("DB", "USER", "PASSWORD")))


def configured_nats(configuration, directory):
    """With its own port and folder. Debian's NATS is too old for the sync setting, so that is only read."""
    assert 'sync_interval: "always"' in configuration
    file = directory / "nats.conf"
    file.write_text(re.sub(r"(port|store_dir|sync_interval):.*", "", configuration))
    return Nats("--config", file)
