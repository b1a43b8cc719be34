"""Names the simulator in a user's checkout, so that seeds and scores from two never mix."""

import subprocess
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from envs.benchmark import Installation
from octap.errors import OctapError, require

KINEMATIC = "kinematic-1"  # raised whenever a change to that planner could move a score
CODE = ("envs/*.py", "envs/camera/*.py", "envs/robot/*.py", "envs/utils/*.py")
PARAPHRASES = ("description/utils/generate_episode_instructions.py", "description/*/**/*.json")
NAMING = ("planner", "code", "assets")  # commits with the same code are one simulator
ASSETS = ("embodiments/aloha-agilex", "objects", "background_texture")
DESCRIPTIONS = (".json", ".urdf", ".yml")
# RoboTwin's installer, SAPIEN and mplib write these beside the assets. Some hold absolute paths.
GENERATED = ("curobo_left.yml", "curobo_right.yml", "*_mplib.srdf", "*.convex.*", "*.coacd.*")


def find_root(installation: Installation) -> Path:
    root = installation.root
    if not (root and (root / "assets").is_dir()):
        found = f"; {root} has none" if root else ""
        raise OctapError(
            f"name RoboTwin's checkout, the folder that holds assets/, with eval.root=FOLDER{found}"
        )
    planner = root / "envs/robot/planner.py"
    require(planner.is_file(), f"{root} is not a RoboTwin checkout")
    # By the correction itself, since an archive or a shallow clone has no history to ask.
    require(
        b"aloha-agilex" in planner.read_bytes(),
        f"{root} is older than RoboTwin's commit c4fe7c9, and aims the hands up to 14 mm off; "
        "update it",
    )
    return root.resolve()


def identify(installation: Installation) -> dict[str, str]:
    """Digests stand beside the commit, which tells nothing of edits or of the asset packs."""
    root = find_root(installation)
    code = (path for pattern in CODE + PARAPHRASES for path in root.glob(pattern))
    assets = (
        place / name
        for pack in ASSETS
        for place, _, names in (root / "assets" / pack).walk(follow_symlinks=True)
        for name in names
    )
    return {
        "commit": _commit(root),
        "planner": KINEMATIC if installation.planner == "kinematic" else installation.planner,
        "code": _digest(root, code),
        "assets": _digest(root, (p for p in assets if not any(map(p.match, GENERATED)))),
    }


def name(identity: dict[str, str]) -> str:
    return ",".join(f"{key}={identity[key]}" for key in NAMING)


def _commit(root: Path) -> str:
    if not (root / ".git").exists():
        return "unknown"
    # A named git directory may belong to a colleague, as it often does on a cluster.
    ask = ["git", f"--git-dir={root / '.git'}", "rev-parse", "--verify", "--quiet", "HEAD"]
    return subprocess.run(ask, capture_output=True, text=True).stdout.strip() or "unknown"


def _digest(root: Path, paths: Iterable[Path]) -> str:
    """Of code and descriptions, and the names and sizes of gigabytes of meshes and textures."""
    total = sha256()
    for path in sorted(path for path in paths if not path.name.startswith(".")):
        is_text = path.suffix in (".py", *DESCRIPTIONS)
        content = path.read_bytes().splitlines() if is_text else path.stat().st_size
        total.update(repr((path.relative_to(root).as_posix(), content)).encode())
    return total.hexdigest()[:8]
