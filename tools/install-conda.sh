#!/bin/sh
# Installs packages from conda-forge into .venv/NAME. Usage: install-conda.sh NAME PACKAGE...
set -eu

prefix="$(cd "$(dirname "$0")/.." && pwd)/.venv/$1"
shift
packages="$*"

# Written last, so an interrupted install is done again.
[ "$(cat "$prefix/installed" 2>/dev/null)" != "$packages" ] || exit 0

installer=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "These tests need programs from conda-forge. Install micromamba, then try again." >&2
    exit 1
}
echo "Installing $packages"
rm -rf "$prefix"
"$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge $packages
echo "$packages" >"$prefix/installed"
