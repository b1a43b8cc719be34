"""The console script."""

import sys

from octap.packages import import_own


def main() -> None:
    try:
        cli = import_own(
            "experiments.commands.cli", ("backbones", "conf", "envs", "experiments", "policy")
        )
    except ImportError as error:
        sys.exit(f"octap: {error}")
    sys.exit(cli.main())


if __name__ == "__main__":
    main()
