# Sourced by the other scripts. Sets PYTHON to an interpreter that has segrecord: the active
# environment's, or else the one that setup.sh made. It leads PATH, where msrun looks for it.
checkout="$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")"
has_segrecord='import importlib.util, sys; sys.exit(not importlib.util.find_spec("segrecord"))'
PYTHON=
for candidate in python python3 "$checkout/.venv/bin/python"; do
    if "$candidate" -c "$has_segrecord" 2>/dev/null; then
        PYTHON="$("$candidate" -c 'import sys; print(sys.executable)')"
        break
    fi
done
if [ -z "$PYTHON" ]; then
    echo "segrecord is not installed in the active Python. Run: pip install '${checkout}[mindspore]'" >&2
    exit 2
fi
export PATH="$(dirname "$PYTHON"):$PATH"
