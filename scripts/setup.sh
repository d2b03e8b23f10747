#!/usr/bin/env bash
# Installs segrecord into .venv in the checkout: setup.sh [EXTRAS], as in `setup.sh test`.
# On an Ascend host, use `pip install .` in the environment that has its MindSpore instead.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."

if [ ! -x .venv/bin/pip ]; then
    supported='import sys, ensurepip; sys.exit(not (3, 9) <= sys.version_info[:2] <= (3, 12))'
    for python in python3 python3.12 python3.11 python3.10 python3.9 ""; do
        if [ -z "$python" ]; then
            echo "segrecord needs Python 3.9 to 3.12 with its venv module (on Debian: python3-venv)." >&2
            exit 1
        fi
        if "$python" -c "$supported" 2>/dev/null; then break; fi
    done
    "$python" -m venv .venv
fi

wanted="$(cat pyproject.toml requirements.txt | cksum) ${1:-}"
if ! grep -qxF "$wanted" .venv/installed 2>/dev/null; then
    echo "Installing into $PWD/.venv. This takes a few minutes, as MindSpore alone is a download of 800 MB." >&2
    .venv/bin/pip install --quiet --editable ".${1:+[$1]}"
    echo "$wanted" >>.venv/installed
fi

# mmcv brings the desktop build of OpenCV, which needs libGL. A server gets the same version without it.
if ! .venv/bin/python -c "import cv2" 2>/dev/null; then
    version="$(.venv/bin/python -c 'from importlib.metadata import version; print(version("opencv-python"))')"
    .venv/bin/pip install --quiet --force-reinstall --no-deps "opencv-python-headless==$version"
fi
