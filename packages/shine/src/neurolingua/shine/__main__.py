"""``python -m neurolingua.shine``."""

import sys

from neurolingua.shine.cli import main

if __name__ == "__main__":
    sys.exit(main())
