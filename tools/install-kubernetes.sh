#!/bin/sh
# Installs helm, kubectl, kube-apiserver and etcd into .venv/kubernetes, for the tests in tests/deploy.
set -eu

prefix="$(cd "$(dirname "$0")/.." && pwd)/.venv/kubernetes"
packages="kubernetes-helm=4 kubernetes-client=1.34 kubernetes-server=1.34 etcd=3"

# Written last, so an interrupted install is done again.
[ "$(cat "$prefix/installed" 2>/dev/null)" != "$packages" ] || exit 0

installer=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "The deployment tests need programs from conda-forge. Install micromamba, then try again." >&2
    exit 1
}
echo "Installing $packages into .venv/kubernetes"
rm -rf "$prefix"
"$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge $packages
echo "$packages" >"$prefix/installed"
