"""Evaluation with a simulator that dies, hangs and leaks."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from processes import family, has_ended, wait_until

from envs import workers
from experiments.runtime.files import exclusive
from octap.formats import read_lines

SIMULATOR = Path(__file__).parents[2] / "support" / "flaky_simulator"


class Flaky:
    def __init__(self, run, home):
        self.run, self.home, self.folder = run, home, run / "eval" / "episodes=6,tasks=lift"
        python = home / "python"
        python.write_text(
            f'#!/bin/sh\nFAULTS="{home}" exec "{sys.executable}" "$1" "{SIMULATOR}" "$3"'
        )
        python.chmod(0o755)
        self.command = [
            *("eval", f"run={run}", f"eval.python={python}", "eval.splits=in_distribution"),
            *("eval.tasks=lift", "eval.episodes=6", "eval.videos=0", "eval.workers=1"),
        ]
        self.plan({})

    def plan(self, faults):
        (self.home / "plan.json").write_text(json.dumps(faults))

    def notes(self, name):
        return read_lines(self.home / f"{name}.jsonl")

    def outcomes(self):
        records = [r for file in self.folder.rglob("episodes.jsonl") for r in read_lines(file)]
        return sorted((record["episode"], record["success"]) for record in records)

    def summary(self, octap):
        octap("report", self.run)
        [row] = csv.DictReader((self.run / "report" / "summary.csv").open())
        return row["success"]


WHOLE = [(index, index % 2 == 0) for index in range(6)]


@pytest.fixture
def flaky(run_copy, tmp_path):
    return Flaky(run_copy, tmp_path)


def test_an_episode_is_replayed_with_the_same_noise_after_any_fault(flaky, octap):
    flaky.plan({0: ["die", "raise"], 2: ["hang"], 4: ["nan"]})
    octap(*flaky.command, "eval.timeout=3", "eval.workers=2")
    assert flaky.outcomes() == WHOLE
    first, *again = (note["chunk"] for note in flaky.notes("steps") if note["episode"] == 0)
    assert len(again) == 2 and all(abs(chunk[0][0] - first[0][0]) < 1e-4 for chunk in again)
    wait_until(lambda: has_ended(flaky.notes("planners")[0]["pid"]), 10)


def test_one_that_keeps_failing_is_an_error_and_not_a_score(flaky, octap, refusal):
    flaky.plan({2: ["raise"] * 3})
    assert "episode 2 of lift" in (said := refusal(*flaky.command)) and "blew up" in said
    assert flaky.outcomes() == [*WHOLE[:2], (2, None), *WHOLE[3:]]
    assert flaky.summary(octap) == ""
    octap(*flaky.command)
    assert flaky.outcomes() == WHOLE and len(flaky.notes("resets")) == 9
    assert flaky.summary(octap) == "50.00"


def test_errors_in_a_row_end_it_and_do_not_block_the_rest(flaky, refusal, monkeypatch):
    monkeypatch.setattr("experiments.evaluation.closed_loop.HOPELESS", 2)
    flaky.plan({1: ["raise"] * 9, 2: ["raise"] * 9})
    assert refusal(*flaky.command) and flaky.outcomes() == [WHOLE[0], (1, None), (2, None)]
    assert refusal(*flaky.command) and flaky.outcomes()[3:] == WHOLE[3:]


def test_a_killed_evaluation_leaves_no_process_and_resumes(flaky, octap):
    flaky.plan({3: ["hang"]})
    with subprocess.Popen([sys.executable, "-m", "octap", *flaky.command]) as process:
        wait_until(lambda: flaky.notes("planners"))
        started = family(process)
        process.kill()
    assert len(started) >= 3
    wait_until(lambda: all(map(has_ended, started)), 10)
    assert flaky.outcomes() == WHOLE[:3]
    octap(*flaky.command)
    assert flaky.outcomes() == WHOLE and len(flaky.notes("resets")) == 7


def test_shards_add_up_to_the_whole_and_none_is_a_score(flaky, octap, refusal):
    octap(*flaky.command, "eval.shard=2/4")
    assert flaky.outcomes() == [WHOLE[1], WHOLE[5]] and flaky.summary(octap) == ""
    with exclusive(flaky.folder / "shard-2-of-4" / ".lock", flaky.folder):
        assert "another Octap process" in refusal(*flaky.command)
        octap(*flaky.command, "eval.shard=1/4")
    octap(*flaky.command)
    assert flaky.outcomes() == WHOLE and len(flaky.notes("resets")) == 6


@pytest.mark.parametrize(
    ("limit", "value", "plan"),
    [("RECYCLE_AFTER", 4, {}), ("RECYCLE_GROWTH", 3e7, {3: ["leak"]})],
)
def test_an_old_or_grown_worker_is_replaced(flaky, octap, monkeypatch, limit, value, plan):
    monkeypatch.setattr(workers, limit, value)
    flaky.plan(plan)
    octap(*flaky.command)
    pids = [note["pid"] for note in flaky.notes("resets")]
    assert pids == [pids[0]] * 4 + [pids[4]] * 2 and pids[0] != pids[4]


def test_execution_length_and_step_limit_are_part_of_the_protocol(flaky, octap, refusal):
    for option in ("eval.execute=8", "eval.execute=3", "eval.step_limit=20"):
        octap(*flaky.command, option)
    assert {len(note["chunk"]) for note in flaky.notes("steps")} == {8, 3}
    firsts = [read_lines(file)[0] for file in flaky.run.rglob("episodes.jsonl")]
    assert len({r["protocol"] for r in firsts}) == len({r["variant"] for r in firsts}) == 3
    assert "horizon" in refusal(*flaky.command, "eval.execute=9")
