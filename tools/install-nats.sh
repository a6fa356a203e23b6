#!/bin/sh
# Unpacks the nats-server of each named Debian release into .venv/nats/RELEASE, and leaves the system's
# packages alone. Usage: install-nats.sh RELEASE...
set -eu

folder="$(cd "$(dirname "$0")/.." && pwd)/.venv/nats"
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

for release in "$@"; do
    [ ! -x "$folder/$release/nats-server" ] || continue
    mirror=$(. /etc/os-release && [ "$ID" = debian ] && apt-get indextargets --no-release-info \
        --format '$(REPO_URI)' "Release: $VERSION_CODENAME" | head -n 1) && [ -n "$mirror" ] || {
        echo "These tests take nats-server from Debian $release. On another system, put a build of" \
            "the same version at $folder/$release/nats-server, then try again." >&2
        exit 1
    }
    echo "Installing nats-server from Debian $release"
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    mkdir -p "$work/lists/partial" "$work/none" "$folder/$release"
    echo "deb [signed-by=$keyring] $mirror $release main" >"$work/sources.list"
    apt="apt-get -qq -o Dir::Etc::SourceList=$work/sources.list -o Dir::Etc::SourceParts=$work/none
        -o Dir::State::Lists=$work/lists -o Dir::State::Status=/dev/null -o Dir::Cache=$work
        -o Acquire::Languages=none"
    chmod a+rx "$work"
    (cd "$work/lists/partial" && $apt update && $apt download nats-server && dpkg-deb --extract ./*.deb "$work/files")
    mv "$work"/files/usr/*bin/nats-server "$folder/$release/"
    rm -rf "$work"
done
