#!/usr/bin/env bash
# Sets up .venv and runs the quick tests, on a process for each core. --slow runs them all.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."
scripts/setup.sh test
export PATH="$PWD/.venv/bin:$PATH"
unset PYTHONDONTWRITEBYTECODE  # The tests start hundreds of processes.
exec python -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile "$@"
