#!/bin/sh
# Installs whichever of the programs that the tests start are missing.
set -eu

# Debian keeps these off an ordinary user's PATH. The tests look there too.
for folder in /usr/sbin /usr/lib/postgresql/*/bin; do PATH="$PATH:$folder"; done

missing=
command -v initdb >/dev/null || missing="$missing postgresql"
command -v pgbouncer >/dev/null || missing="$missing pgbouncer"
command -v nginx >/dev/null || missing="$missing nginx"
command -v nats-server >/dev/null || missing="$missing nats-server"
command -v openssl >/dev/null || missing="$missing openssl"
command -v "${CHROMIUM:-chromium}" >/dev/null || missing="$missing chromium"
[ -z "$missing" ] || exec sh "$(dirname "$0")/system-install.sh" $missing
