#!/bin/sh
# Installs the last release, from git's history, into .venv/release.
set -eu

release=f9bd02a
target=.venv/release

[ ! -f "$target/$release" ] || exit 0
git cat-file -e "$release^{commit}" 2>/dev/null ||
    { echo "expected the last release, $release, in git's history: run git fetch --unshallow" >&2; exit 1; }
echo "Installing the last release into $target"
.venv/bin/python -m venv --clear "$target"
git archive --prefix=source/ "$release" | tar -x -C "$target"
"$target/bin/python" -m pip install --quiet --disable-pip-version-check \
    --constraint "$target/source/constraints.txt" "$target/source"
touch "$target/$release"
