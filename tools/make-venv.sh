#!/bin/sh
# Makes .venv with $PYTHON, or else with the first Python here that is new enough.
set -eu

for python in ${PYTHON:-python3 python3.13 python3.12 python3.11 python}; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        # Debian and Ubuntu ship this part of Python as a package of its own.
        "$python" -c 'import ensurepip' 2>/dev/null ||
            sh "$(dirname "$0")/system-install.sh" "$("$python" -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')"
        exec "$python" -m venv .venv
    fi
done
echo "Flowkeel needs Python 3.11 or later, and none was found. Name one: make PYTHON=/path/to/python" >&2
exit 1
