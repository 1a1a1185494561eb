"""``python -m neurolingua.benji``."""

import sys

from neurolingua.benji.cli import main

if __name__ == "__main__":
    sys.exit(main())
