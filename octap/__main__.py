"""The console script."""

import sys

from octap.packages import PACKAGES, import_own
from octap.process import tune


def main() -> None:
    tune()
    try:
        cli = import_own("experiments.commands.cli", PACKAGES)
    except ImportError as error:
        sys.exit(f"octap: {error}")
    sys.exit(cli.main())


if __name__ == "__main__":
    main()
