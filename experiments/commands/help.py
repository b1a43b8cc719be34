"""`--help`, in the words of the reference page."""

from pathlib import Path
from shutil import get_terminal_size
from textwrap import fill

from experiments.config import reference


def print_help(command: str | None, config_dir: Path | None) -> None:
    if command is None:
        print("usage: octap COMMAND [key=value ...]\n")
        for name, (_, does) in reference.commands().items():
            _entry(name, does, 13)
        print("\n`octap COMMAND --help` lists a command's options.")
        return
    example, does = reference.commands()[command]
    print(f"usage: {example}\n\n{fill(does[0].upper() + does[1:])}.\n")
    meanings = reference.meanings(command)
    for key, value in (shown := _options(command, config_dir)).items():
        text = meanings.get(key) or meanings[".".join(key.split(".")[:2])]  # a part of a mapping
        _entry(key if value is ... else f"{key}={'null' if value is None else value}", text, 34)
    if backbone := shown.get("backbone.name"):
        print(f"\nThe defaults are those for backbone={backbone}.")


def _options(command: str, config_dir: Path | None) -> dict[str, object]:
    """With their defaults or choices, or `...` where they have none."""
    if command == "report":
        return {"reference": None}
    from experiments.config.options import Options

    options = Options(command, config_dir)
    shown: dict[str, object] = {"--config-dir": ...}
    if command in ("collect", "train", "demo", "eval"):
        shown["-m"] = ...
    if command in ("train", "eval", "study", "plan"):
        shown |= {"hydra/launcher": "basic", "processes": 1}
    shown |= {group: "|".join(names) for group, names in options.groups.items()}
    shown |= options.defaults()
    if "study" in shown:
        shown["study"] = "|".join(options.files.named("study"))
    return shown


def _entry(name: str, text: str, column: int) -> None:
    lines = fill(text, max(get_terminal_size().columns - column, 40)).splitlines()
    if len(name) + 3 > column:
        lines.insert(0, "")
    print(f"  {name:{column - 2}}" + f"\n{' ' * column}".join(lines))
