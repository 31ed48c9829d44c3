"""Run the command line as ``python -m exactbayes.cli``."""

import sys

from exactbayes.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
