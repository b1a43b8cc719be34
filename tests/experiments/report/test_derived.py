"""What a report makes of its scores besides tables and verdicts."""

import csv
from dataclasses import replace

import pytest
from made_up_runs import write_episodes, write_run

from experiments.analysis.results import Results
from experiments.analysis.sections import arrange
from experiments.config.commands import StudyCommand
from experiments.config.options import Job
from experiments.report import charts, markup, page
from experiments.runs.study import write_study
from experiments.study.design import Design
from experiments.study.manifest import describe


@pytest.fixture
def sheets(tmp_path, monkeypatch):
    """Reports `tmp_path` without figures, and returns a function from a CSV file to its columns."""
    monkeypatch.setattr(page, "named_figures", lambda *_: ())

    def read(name, *keys):
        with (tmp_path / "report" / f"{name}.csv").open(newline="") as file:
            return [tuple(row[key] for key in keys or row) for row in csv.DictReader(file)]

    return lambda *reference: page.report(tmp_path, *reference) and read


def score(folder, backbone, wins, episodes=100, splits=("s",), snapshot=None, **more):
    """A run for each number of successes. Its second split has half of them."""
    evaluation = {"eval.episodes": episodes} if episodes != 100 else None
    for seed, count in enumerate(wins):
        write_run(run := folder / backbone / str(seed), backbone, seed)
        won = {split: {"t": count // (n + 1)} for n, split in enumerate(splits)}
        own = {"snapshot": snapshot, "final_update": 100, "weights": f"{seed}"} if snapshot else {}
        file = write_episodes(run, won, episodes, evaluation, **own | more)
        if snapshot:
            (place := file.with_name(f"snapshot={snapshot}")).mkdir()
            file.rename(place / file.name)


def lines(axes):
    return [(list(line.get_xdata()), list(line.get_ydata())) for line in axes.lines]


def test_snapshots_change_no_table_and_their_mean_needs_every_seed(sheets, tmp_path):
    def finals():
        score(tmp_path, "x", [50, 60])
        score(tmp_path, "y", [10, 12])
        return [sheets()(name) for name in ("summary", "comparisons", "seeds")]

    before = finals()
    score(tmp_path, "x", [20], snapshot=25)
    score(tmp_path, "x", [90, 100], snapshot=50)
    score(tmp_path, "x", [90, 100], snapshot=60, planned=101)
    score(tmp_path, "x", [90, 100], snapshot=70, protocol="other")
    assert finals() == before
    assert sheets()("learning", "update", "seeds", "success") == [
        ("25", "1", ""),
        ("50", "2", "95.00"),
        ("100", "2", "55.00"),
    ]
    assert "update 60, 70" in (tmp_path / "report" / "report.md").read_text()
    [axes] = charts.plot_learning(*arrange(Results.read(tmp_path))).axes
    assert lines(axes) == [
        ([25, 50, 100], [20, 90, 50]),
        ([50, 100], [100, 60]),
        ([50, 100], [95, 55]),
    ]


def test_two_lengths_of_one_condition_are_never_rivals_and_two_conditions_meet_once(
    sheets, tmp_path
):
    def found():
        read = sheets()
        return read("summary", "backbone", "episodes"), read("comparisons", "difference")

    score(tmp_path, "x", [9, 9], 10, snapshot=50)
    for backbone, wins in (("x", [8, 8]), ("y", [2, 2])):
        score(tmp_path, backbone, wins, 10)
    score(tmp_path, "x", [70, 70])
    assert found() == ([("x", "200"), ("x", "20"), ("y", "20")], [("60.00",)])
    score(tmp_path, "y", [30])  # one of its seeds
    assert found()[1] == [("60.00",)]
    score(tmp_path, "y", [30, 30])
    assert found() == ([("x", "200"), ("y", "200")], [("40.00",)])
    name = "x, eval.episodes=10"
    assert sheets()("learning", "success", "name") == [("90.00", name), ("80.00", name)]
    score(tmp_path, "z", [1, 1], 10)
    assert found()[1] == [("40.00",), ("70.00",), ("10.00",)]


def test_the_average_is_taken_run_by_run_and_needs_every_split(sheets, tmp_path):
    for seed, (near, far) in enumerate([(90, 30), (70, 30), (80, 0)]):
        write_run(run := tmp_path / f"x{seed}", "x", seed)
        write_episodes(run, {"a": {"t": near}, "b": {"t": far}}, baselines={"chance": 0.25})
    score(tmp_path, "y", [50, 60], splits="a")
    read = sheets()
    # Student's t on 60, 50 and 40.
    assert read("average", "backbone", "success", "ci_low") == [("x", "50.00", "25.16")]
    assert read("comparisons", "split") == [("a",)]
    text = (tmp_path / "report" / "report.md").read_text()
    assert "50.0 [25.2, 74.8] |\n" in text and "| 25.0 | 25.0 | 25.0 |" in text
    axes = charts.plot_scores(*arrange(Results.read(tmp_path))).axes[-1]
    assert axes.get_title() == "average over splits"
    assert [xs for xs, _ in lines(axes)][:2] == [[25, 25], [60, 50, 40]]


def test_a_studys_names_are_shown_as_text_and_change_no_verdict(sheets, tmp_path):
    name = r"=<b>$\oops$ 5%_&"
    (file := tmp_path / "mine.yaml").write_text(
        "benchmarks: [tabletop]\nbackbones: [dinov2_small, vit_base]\nseeds: [0, 1]\n"
        "splits: [in_distribution]\nreference: vit_base\nprimary: [in_distribution]\n"
        f"names: {{dinov2_small: '{name}', vit_base: _ViT, in_distribution: Seen}}"
    )
    study = describe(Design(Job(StudyCommand(str(file), "out")), []))
    for each, wins in zip(study.conditions, ([90, 91], [5, 6]), strict=True):
        how = {"splits": ["in_distribution"], "benchmark": "tabletop", "baselines": {"chance": 0.5}}
        score(tmp_path, each.name, wins, snapshot=50, **how)
        score(tmp_path, each.name, wins, **how)
    moved = [replace(c, runs=[f"{c.name}/0", f"{c.name}/1"]) for c in study.conditions]
    write_study(tmp_path / "study.json", replace(study, conditions=moved))
    for reference in (None, "vit_base"):
        found = sheets(reference)("verdicts", "split", "a_name", "b_name", "verdict")
        assert found == [("in_distribution", f"'{name}", "_ViT", "real")]
    assert "=&lt;b&gt;$" in (tmp_path / "report" / "index.html").read_text()
    table = (tmp_path / "report" / "success.tex").read_text()
    assert markup.latex(name) in table and "& Seen" in table
    figure = charts.plot_learning(*arrange(Results.read(tmp_path)))
    keys = [text.get_text() for text in figure.legends[0].texts]
    assert keys == [name, "_ViT", "a seed", "chance"] and figure.axes[0].get_title() == "Seen"
    assert lines(figure.axes[0])[-1][1] == [50, 50]
    assert not figure.legends[0].texts[0].get_parse_math()
