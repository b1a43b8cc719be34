"""Boxes and plain textures in place of RoboCasa-GR1's asset packs.

With them the real robot, controllers, cameras and success code run. The scenes are not the
benchmark's, so a score on them means nothing.
"""

import io
import os
import re
import runpy
import sys
import zlib
from unittest import mock
from xml.etree import ElementTree

import numpy as np
from PIL import Image

MARK = '\n__version__ += "+stand-ins"\n'  # which `octap doctor` and every record then show
REGISTRIES = ("objaverse", "sketchfab", "lightwheel")
CONTAINERS = """basket bowl cardboard_box cutting_board pan placemat plate pot tiered_basket
tiered_shelf tray""".split()
TETRAHEDRON = (
    b"v 0 0 0\nv .01 0 0\nv 0 .01 0\nv 0 0 .01\nvt 0 0\nvt 1 0\nvt 0 1\nvt 1 1\n"
    b"f 1/1 3/3 2/2\nf 1/1 2/2 4/4\nf 1/1 4/4 3/3\nf 2/2 3/3 4/4\n"
)
BOX = """<mujoco model="placeholder">
  <asset/>
  <worldbody>
    <body>
      <body name="object">
        <geom type="box" size="{x} {y} {z}" group="0"/>
        <geom type="box" size="{x} {y} {z}" group="1" rgba="{colour} 1" {ghost}/>
        {shelf}
      </body>
      <site name="bottom_site" pos="0 0 -{z}" size="0.005" rgba="0 0 0 0"/>
      <site name="top_site" pos="0 0 {z}" size="0.005" rgba="0 0 0 0"/>
      <site name="horizontal_radius_site" pos="{x} {y} 0" size="0.005" rgba="0 0 0 0"/>
    </body>
  </worldbody>
</mujoco>
"""
SHELF = (
    '<geom name="spawn_0" type="box" size="{x} {y} 0.04" pos="0 0 0.04" group="1" '
    'rgba="0 0 0 0" {ghost}/>'
)


def write_placeholders(package):
    """Fills the simulator's package folder, unless it holds any real asset."""
    assets = package / "models" / "assets"
    files = dict(_objects(package))
    for name in _named_files(package, assets):
        files[name] = TETRAHEDRON if name.endswith(".obj") else _texture(name)
    _refuse_real_assets(assets, files)
    _mark(package / "__init__.py")
    for name, content in files.items():
        (assets / name).parent.mkdir(parents=True, exist_ok=True)
        (assets / name).write_bytes(content)
    return len(files)


def _refuse_real_assets(assets, placeholders):
    # Packs may be links to another disk, which a search does not follow.
    for path in (assets, *assets.rglob("*")):
        name = path.relative_to(assets).as_posix()
        packed = path.is_file() and (
            path.suffix in (".png", ".jpg", ".obj", ".stl")
            or (name.startswith("objects/") and path.name == "model.xml")
        )
        if path.is_symlink() or (packed and path.read_bytes() != placeholders.get(name)):
            raise SystemExit(
                f"{path} is not a placeholder. Placeholders need a simulator of their own."
            )


def _mark(module):
    source = module.read_text()
    module.unlink()  # it may be a hard link into the installer's cache
    module.write_text(source.removesuffix(MARK) + MARK)


def _objects(package):
    """Two models a category and registry: one for split A, and one for split B."""
    # The table is plain data, but its file imports the package, which only its own Python can.
    with mock.patch.dict(sys.modules, {package.name: mock.Mock(models=mock.Mock(assets_root=""))}):
        table = runpy.run_path(package / "models" / "objects" / "kitchen_objects.py")
    for category, entry in table["OBJ_CATEGORIES"].items():
        half = (0.07, 0.07, 0.008) if category in CONTAINERS else (0.018,) * 3
        for registry in filter(entry.__contains__, REGISTRIES):
            x, y, z = np.divide(half, entry[registry].get("scale", 1))
            sizes = {"x": x, "y": y, "z": z, "ghost": 'contype="0" conaffinity="0"'}
            shelf = SHELF.format(**sizes) if category.startswith("tiered") else ""
            models = ["placeholder_a", "placeholder_b"]
            if (registry, category) == ("sketchfab", "basket"):  # split B's is left out by name
                models = [f"basket_{number}" for number in range(1, 5)]
            for folder in entry[registry].get("model_folders", [f"{registry}/{category}"]):
                for model in models:
                    name = f"objects/{folder}/{model}/model.xml"
                    colour = " ".join(f"{value / 255:.2f}" for value in _colour(name))
                    yield name, BOX.format(colour=colour, shelf=shelf, **sizes).encode()


def _named_files(package, assets):
    """The meshes and textures that fixtures, arenas, styles and the source refer to."""
    paths = set()
    for model in (*assets.glob("fixtures/**/*.xml"), *assets.glob("arenas/**/*.xml")):
        for element in ElementTree.parse(model).iterfind(".//*[@file]"):
            paths.add(model.parent / element.get("file"))
    for source in (*assets.rglob("*.yaml"), *package.glob("models/**/*.py")):
        paths.update(assets / n for n in re.findall(r"textures/[\w/.-]+\.png", source.read_text()))
    names = {os.path.relpath(path, assets) for path in paths}
    return sorted(name for name in names if not name.startswith(".."))


def _colour(name):
    return tuple(zlib.crc32(name.encode()).to_bytes(4)[:3])


def _texture(name):
    Image.new("RGB", (8, 8), _colour(name)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
