"""`octap cache`: what the caches hold, and freeing what no run is using."""

from datetime import datetime

from rich.filesize import decimal

from experiments.config.commands import CacheCommand
from experiments.config.options import Job
from experiments.data.caches.entries import Entry, find_entries, forget_unmade
from octap.console import Row, print_table, say
from octap.errors import require


def list_caches(job: Job[CacheCommand]) -> None:
    command, root = job.config, job.config.cache.root
    require(root.is_dir() or not command.cache.dir, f"cache.dir={root} is not a folder")
    entries = find_entries(root)[::-1]
    rows = list(map(_row, entries))
    if command.prune:
        for row, entry in zip(rows, entries, strict=True):
            row["freed"] = entry.delete()
        forget_unmade(root)
    if command.format == "json":
        print_table(rows, "json")
    elif rows:
        print_table(list(map(_readable, rows)), "table")
    kept = [(row, entry) for row, entry in zip(rows, entries, strict=True) if not row.get("freed")]
    size = sum(entry.size for _, entry in kept)
    if command.prune:
        say(f"Freed {decimal(sum(entry.size for entry in entries) - size)}.")
        for row, entry in kept:
            if not (row["in_use"] or entry.in_use):
                why = "it holds files that are not Octap's" if entry.mixed else "cannot delete it"
                say(f"Kept {entry.path}: {why}.")
    used = sum(entry.size for row, entry in kept if row["in_use"])
    say(
        f"{root} holds {decimal(size)} of caches, with cache.max_gb={command.cache.max_gb:g}. "
        f"Runs are using {decimal(used)}."
    )


def _row(entry: Entry) -> Row:
    in_use = entry.in_use
    last_use = datetime.now() if in_use else datetime.fromtimestamp(entry.last_use)
    return {
        "kind": entry.kind,
        "key": entry.path.name,
        "size": entry.size,
        "last_use": last_use.astimezone().isoformat(timespec="seconds"),
        "in_use": in_use,
    }


def _readable(row: Row) -> Row:
    words = {key: "yes" if value else "no" for key, value in row.items() if isinstance(value, bool)}
    last_use = f"{datetime.fromisoformat(row['last_use']):%Y-%m-%d %H:%M}"
    return row | words | {"key": row["key"][:8], "size": decimal(row["size"]), "last_use": last_use}
