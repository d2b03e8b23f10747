#!/usr/bin/env bash
# Installs segrecord and requirements.txt into .venv in the checkout: setup.sh [EXTRAS], as in `setup.sh test`.
# On an Ascend host, use `pip install '.[mindspore]'` in the environment that has its MindSpore instead.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."

if [ ! -x .venv/bin/pip ]; then
    # segrecord runs on 3.13 too, but MindSpore has no wheels for it.
    supported='import sys, ensurepip; sys.exit(not (3, 9) <= sys.version_info[:2] <= (3, 12))'
    for python in python3 python3.12 python3.11 python3.10 python3.9 ""; do
        if [ -z "$python" ]; then
            echo "MindSpore needs Python 3.9 to 3.12, with its venv module (on Debian: python3-venv)." >&2
            echo "Without MindSpore, \`pip install .\` works on Python 3.13 too." >&2
            exit 1
        fi
        if "$python" -c "$supported" 2>/dev/null; then break; fi
    done
    "$python" -m venv .venv
fi

wanted="$(cat pyproject.toml requirements.txt | cksum) ${1:-}"
if ! grep -qxF "$wanted" .venv/installed 2>/dev/null; then
    echo "Installing into $PWD/.venv. This takes a few minutes, as MindSpore alone is a download of 800 MB." >&2
    .venv/bin/pip install --quiet --requirement requirements.txt --editable ".${1:+[$1]}"
    echo "$wanted" >>.venv/installed
fi

# mmcv brings the desktop build of OpenCV, which needs libGL. It and the headless build both write the package
# cv2, and the last one wins, so on a server the headless build is installed once more.
if ! .venv/bin/python -c "import cv2" 2>/dev/null; then
    version="$(.venv/bin/python -c 'from importlib.metadata import version; print(version("opencv-python-headless"))')"
    .venv/bin/pip install --quiet --force-reinstall --no-deps "opencv-python-headless==$version"
fi
