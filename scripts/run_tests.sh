#!/usr/bin/env bash
# Sets up .venv and runs the tests, on a process for each core. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."
scripts/setup.sh test
export PATH="$PWD/.venv/bin:$PATH"
exec python -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile "$@"
