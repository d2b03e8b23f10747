"""`python -m segrecord`."""

import sys

from segrecord.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
