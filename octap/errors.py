"""The one error that every package raises for a mistake that the user can mend."""


class OctapError(Exception):
    """Bad input or a missing prerequisite. The command line prints it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise OctapError(message)


def require_choices(section: str, config: object, choices: dict[str, tuple[str, ...]]) -> None:
    for key, names in choices.items():
        require(getattr(config, key) in names, f"{section}{key} must be one of {', '.join(names)}")
