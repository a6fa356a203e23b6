#!/bin/sh
# Installs system packages where that needs no password. Otherwise prints the one command to run.
set -eu

if command -v apt-get >/dev/null; then
    if [ "$(id -u)" = 0 ]; then
        as_root=
    elif sudo -n true 2>/dev/null; then
        as_root="sudo -n"
    else
        echo "Run this, then try again: sudo apt-get update && sudo apt-get install -y $*" >&2
        exit 1
    fi
    echo "Installing $*"
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
elif command -v brew >/dev/null; then
    brew install "$@"
else
    echo "Install these with the system's package manager, then try again: $*" >&2
    exit 1
fi
