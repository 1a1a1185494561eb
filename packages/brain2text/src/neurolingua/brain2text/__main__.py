"""``python -m neurolingua.brain2text``."""

import sys

from neurolingua.brain2text.cli import main

if __name__ == "__main__":
    sys.exit(main())
