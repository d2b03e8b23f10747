#!/usr/bin/env bash
# Trains on one or more devices: run_train.sh CONFIG [DEVICES] [flags]. `--help` lists the flags.
# With several devices, msrun starts one process for each. The same command continues a stopped run.
set -euo pipefail
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/environment.sh"
if [[ $# -ge 2 && $1 != -* && $2 != -* ]]; then
    set -- "$1" --devices "$2" "${@:3}"
fi
exec "$PYTHON" -m segrecord train "$@"
