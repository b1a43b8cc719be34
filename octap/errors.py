"""The one error that every package raises for a mistake that the user can mend."""


class OctapError(Exception):
    """Bad input or a missing prerequisite. The command line prints it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise OctapError(message)
