#!/usr/bin/env bash
# Sets up .venv and runs `segrecord demo`: run_demo.sh [DIR] [flags]. DIR is ./demo by default.
set -euo pipefail
scripts="$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")"
"$scripts/setup.sh"
if [[ $# -eq 0 || $1 == -* ]]; then set -- demo "$@"; fi
export PATH="$scripts/../.venv/bin:$PATH"
exec segrecord demo "$@"
