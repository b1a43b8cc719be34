"""Every command in the docs is composed and checked, short of doing its work."""

import re
import shlex
from pathlib import Path
from string import Template

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands(text):
    variables = {"PWD": "/here"}
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        for line in block.replace("\\\n", " ").splitlines():
            words = shlex.split(Template(line).safe_substitute(variables), comments=True)
            if len(words) == 1 and re.match("[A-Z]+=", words[0]):
                variables.update([words[0].split("=", 1)])
            elif "octap" in words:
                yield words[words.index("octap") + 1 :]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if any(commands(p.read_text()))], ids=lambda p: p.name
)
def test_its_commands_compose(page, octap, monkeypatch, tmp_path):
    text, done = page.read_text(), []
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").symlink_to(Path(__file__).parents[2] / "docs")  # as in a clone
    for name, content in re.findall(
        r"`([\w/]+\.yaml)`[^`]*?(?:`\w+`[^`]*?)?```yaml\n(.*?)```", text, re.DOTALL
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    monkeypatch.setattr("experiments.commands.cli._run", lambda *arguments: done.append(arguments))
    for command in commands(text):
        octap(*command)
        assert done.pop()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
