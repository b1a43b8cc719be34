"""What a report makes of its scores besides tables and verdicts."""

import csv

import pytest
from made_up_runs import write_episodes, write_run

from experiments.analysis.results import Results
from experiments.analysis.sections import arrange
from experiments.report import charts, page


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
