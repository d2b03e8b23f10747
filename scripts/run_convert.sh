#!/usr/bin/env bash
# Converts a dataset to MindRecord shards: run_convert.sh SRC OUT [flags]. `--help` lists the flags.
set -euo pipefail
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/environment.sh"
exec "$PYTHON" -m segrecord convert "$@"
