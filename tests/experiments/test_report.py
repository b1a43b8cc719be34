import csv
import json

import pytest

from experiments.report.summary import summarise
from octap import OctapError


def records(successes, total=100, **changes):
    base = {"benchmark": "b", "backbone": "x", "variant": "", "seed": 0, "split": "s", "task": "t"}
    return [base | changes | {"episode": i, "success": i < successes} for i in range(total)]


def estimate(rows):
    [score] = summarise(rows)
    return score.estimate


def test_one_seed_gets_wilsons_interval():
    assert estimate(records(85)) == pytest.approx((85, 76.72, 90.69), abs=0.01)


def test_several_seeds_get_a_t_interval_on_their_means():
    rows = records(40) + records(50, seed=1) + records(60, seed=2)
    assert estimate(rows) == pytest.approx((50, 25.16, 74.84), abs=0.01)


@pytest.mark.parametrize("successes", [0, 50, 100])
def test_seeds_that_agree_do_not_claim_certainty(successes):
    found = estimate(records(successes) + records(successes, seed=1))
    assert found.low <= successes <= found.high and found.high - found.low > 1


def test_tasks_weigh_the_same():
    assert estimate(records(10, 10) + records(0, 90, task="u")).success == 50


def test_missing_episodes_give_no_score():
    assert estimate(records(5, 5, planned=100)) is None
    assert estimate(records(50) + records(50, 99, seed=1)) is None


def test_a_repeated_line_counts_once():
    assert estimate(records(85) * 2) == estimate(records(85))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (records(1), "two different results"),
        (records(0, seed=1, protocol="other"), "test episodes"),
        (records(0, seed=1, training="other"), "training settings"),
    ],
)
def test_unlike_results_are_never_pooled(other, message):
    with pytest.raises(OctapError, match=message):
        summarise(records(0) + other)


def write(folder, rows, start="", end="\n"):
    folder.mkdir(exist_ok=True)
    text = start + "".join(json.dumps(row, ensure_ascii=False) + end for row in rows)
    (folder / "episodes.jsonl").write_bytes(text.encode())


def test_names_stay_text_and_a_windows_file_reads_clean(octap, tmp_path):
    name = "=1+1, <script>café</script> $\\oops$"
    (tmp_path / "private.mp4").write_text("not for the report")
    write(
        tmp_path / "a", records(3, 4, backbone=name, video="../private.mp4"), "\ufeff", "\r\n\r\n"
    )
    octap("report", tmp_path)
    page = (tmp_path / "report" / "index.html").read_text()
    assert "&lt;script&gt;café" in page and "<script>" not in page and "<video" not in page
    [row] = csv.DictReader((tmp_path / "report" / "summary.csv").open())
    assert (row["backbone"], row["episodes"], row["success"]) == (f"'{name}", "4", "75.00")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"success": "False"}, "'success'"),
        ({"seed": None}, "'seed'"),
        ({"format_version": 2}, "newer"),
    ],
)
def test_a_bad_record_is_named(refusal, tmp_path, change, message):
    assert "no episode records" in refusal("report", tmp_path)
    write(tmp_path, [records(1)[0] | change])
    said = refusal("report", tmp_path)
    assert message in said and "record 1" in said


def test_mixed_precisions_are_named():
    [score] = summarise(records(1, precision="float32") + records(1, seed=1, precision="bfloat16"))
    assert score.basis == "over 2 seeds, of mixed precision"
