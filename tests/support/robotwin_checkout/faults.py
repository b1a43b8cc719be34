import json
from pathlib import Path


def next_fault(name):
    """Raises the first error that a test has listed in this file, and strikes it off."""
    if (file := Path(name)).exists() and (faults := json.loads(file.read_text())):
        file.write_text(json.dumps(faults[1:]))
        if faults[0]:
            raise RuntimeError(faults[0])
