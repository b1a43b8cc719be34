import csv
import json
import re
import shutil
import subprocess
from dataclasses import replace

import lerobot_datasets
import numpy as np
import pytest
from made_up_runs import identity, write_episodes, write_run, write_study
from scipy import stats

from envs.readers.video import write_video
from experiments.analysis.results import Results
from experiments.analysis.score_table import summarise
from experiments.analysis.sections import arrange
from experiments.config.settings import label
from experiments.report import curves, markup, page
from experiments.runs.records import read_records
from experiments.runs.run import Run
from octap import OctapError
from octap.formats import write_json

ID = "in_distribution"
AWKWARD = "=[1]* <script>café</script> $\\oops$ 50%_a|b & #{c}~^ --`'\"\nnext"


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Reports `tmp_path` without its figures, which take the time, and returns the Markdown."""
    monkeypatch.setattr(page, "named_figures", lambda *_: ())

    def run(reference=None):
        page.report(tmp_path, reference)
        return (tmp_path / "report" / "report.md").read_text()

    return run


def sheet(folder, name):
    with (folder / "report" / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def column(folder, name, key):
    return [row[key] for row in sheet(folder, name)]


def arm(folder, backbone, wins, changes=None, name=None, benchmark="b", splits=("s",), **how):
    """A run for each number of successes in 100. Returns its entry in a study."""
    name, changes = name or backbone, changes or {}
    for seed, count in enumerate(wins):
        write_run(place := folder / name / str(seed), backbone, seed, changes, benchmark)
        write_episodes(place, {s: {"t": count // (n + 1)} for n, s in enumerate(splits)}, **how)
    runs = [f"{name}/{seed}" for seed in range(len(wins))]
    settings = {"backbone": backbone} | changes
    return {"name": name, "benchmark": benchmark, "settings": settings, "runs": runs} | {
        "evaluation": how.get("evaluation", {})
    }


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
    assert estimate(records(10, 10) + records(0, 90, task="u")).value == 50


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
        ({"format_version": "1"}, "'format_version'"),
        ({"error": float("nan")}, "NaN"),
        ({"planned": "many"}, "'planned'"),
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


def test_a_cut_off_last_line_is_left_out_and_any_other_is_refused(tmp_path):
    write(tmp_path, records(1, 2, task="café"))
    path = tmp_path / "episodes.jsonl"
    whole = path.read_bytes()
    for cut in (whole.rindex(b"\xa9"), -5):
        path.write_bytes(whole[:cut])
        assert len(read_records(path)) == 1
    path.write_bytes(whole[:-1])
    assert len(read_records(path)) == 2
    path.write_bytes(whole[:-5] + b"\n" + whole)
    with pytest.raises(OctapError, match="line 2 is not JSON"):
        read_records(path)


def test_every_cut_is_forgiven_but_no_faulty_last_line(tmp_path):
    [record] = records(1, 1, task="a {café}", simulator={"mujoco": "3"}, video=None, x=[-1e-5])
    line, path = json.dumps(record, ensure_ascii=False), tmp_path / "episodes.jsonl"
    for whole in (line.encode(), json.dumps(record).encode()):
        for cut in range(len(whole)):
            path.write_bytes(whole + b"\n" + whole[:cut])
            assert read_records(path) == [record]
    for faulty in (line * 2, f"{line}\\n{line}", str(record), "\0" * 99, line + line[:9]):
        path.write_text(faulty)
        with pytest.raises(OctapError, match="line 1 is not JSON"):
            read_records(path)
    for encoding in ("cp1252", "utf-16"):
        path.write_text(line, encoding)
        with pytest.raises(OctapError, match="not UTF-8"):
            read_records(path)


def test_the_zeros_that_a_crash_leaves_are_a_cut(tmp_path):
    [record], path = records(1, 1), tmp_path / "episodes.jsonl"
    for begun in ("", '{"benchmark": "b", "se'):
        path.write_text(f"{json.dumps(record)}\n{begun}" + "\0" * 200)
        assert read_records(path) == [record]


def test_names_that_look_the_same_are_one():
    usual = records(6, 10, backbone="modèle", task="café", split="é")
    other = records(8, 10, backbone="mode\u0300le ", task="cafe\u0301", split="e\u0301", seed=1)
    assert estimate(usual + other).value == 70


def test_a_datasets_episode_list_is_not_taken_for_records(report, tmp_path):
    write(tmp_path, records(3, 4))
    lerobot_datasets.write_v2(tmp_path / "data", lerobot_datasets.episodes([2]))
    assert "| x | 1 | 75.0" in report()


def test_an_error_leaves_its_split_unscored_until_it_is_played():
    failed = records(0)[7] | {"success": None, "error": "the simulator died"}
    [score] = summarise([*records(50)[:7], failed, *records(50)[8:]])
    assert score.estimate is None and "error in place of a result (t 7)" in score.missing[0]
    assert estimate([failed, *records(50), failed]) == estimate(records(50))


def test_one_seed_cannot_have_two_sets_of_weights():
    with pytest.raises(OctapError, match="other weights"):
        summarise(records(1, weights="a")[:50] + records(1, weights="b")[50:])


def test_a_backbone_is_held_to_the_tasks_and_episodes_of_the_others():
    whole = records(50) + records(50, task="u")
    for short, lack in [
        (records(50, backbone="y"), "100 of 200 episodes (u: the whole task)"),
        ([r | {"backbone": "y"} for r in whole[:-1]], "1 of 200 episodes (u: 1)"),
    ]:
        x, y = summarise(whole + short)
        assert x.estimate and y.estimate is None and y.missing == [f"seed 0 lacks {lack}"]


def test_foreign_records_get_welchs_test_with_holms_correction(report, tmp_path):
    wins = {"x": [60, 52, 67, 70, 58], "y": [30, 45, 23, 35, 33], "z": [58, 66, 50, 45, 60]}
    rows = [
        record
        for backbone in wins
        for seed, count in enumerate(wins[backbone])
        for split in ("s", "z")
        for record in records(count, backbone=backbone, seed=seed, split=split)
    ]
    write(tmp_path, rows)
    report()
    found = sheet(tmp_path, "comparisons")
    assert (
        ",".join(list(found[0])[:9])
        == "benchmark,split,a,b,difference,ci_low,ci_high,p_value,p_holm"
    )
    assert [row["a"] + row["b"] for row in found] == ["xy", "xz", "yz"] * 2
    for row, factor in zip(found, [6, 2, 4] * 2, strict=True):
        a, b = wins[row["a"]], wins[row["b"]]
        theirs = stats.ttest_ind(a, b, equal_var=False)
        gap = [float(row[key]) for key in ("difference", "ci_low", "ci_high")]
        assert gap == pytest.approx(
            [np.mean(a) - np.mean(b), *theirs.confidence_interval()], abs=0.01
        )
        assert float(row["p_holm"]) == pytest.approx(factor * theirs.pvalue, rel=1e-5)
    assert column(tmp_path, "verdicts", "verdict")[:3] == ["real", "within noise", "real"]


def test_a_reference_is_matched_by_variant(report, tmp_path):
    for backbone, percent in [("x", 25), ("x", 50), ("y", 25), ("y", 50), ("y", 75), ("z", 10)]:
        arm(tmp_path, backbone, [5, 9], {"data.percent": percent}, f"{backbone}{percent}")

    def pairs():
        found = sheet(tmp_path, "comparisons")
        return [[row[side][0] + row[side][-3:-1] for side in "ab"] for row in found]

    assert "nothing is compared with y (data.percent=75), z" in report("x")
    assert pairs() == [["y25", "x25"], ["y50", "x50"]]
    assert "also differ in data.percent" in report("z")
    assert [b for _, b in pairs()] == ["z10"] * 5
    with pytest.raises(OctapError, match="unknown reference"):
        report("w")
    assert (tmp_path / "report" / "index.html").exists()


def test_one_seed_gets_no_verdict(report, tmp_path):
    arm(tmp_path, "x", [95])
    arm(tmp_path, "y", [5, 6, 7])
    assert "this checkpoint only" in report()
    [row] = sheet(tmp_path, "comparisons")
    assert (row["difference"], row["ci_low"], row["p_value"], row["p_holm"]) == (
        "89.00",
        "",
        "",
        "",
    )
    assert column(tmp_path, "verdicts", "verdict") == ["no verdict: one seed"]


@pytest.mark.parametrize("recorded", [True, False])
def test_different_episode_lists_get_no_verdict(report, tmp_path, recorded):
    unsaid = {} if recorded else {"protocol": None, "planned": None}
    arm(tmp_path, "x", [90, 91], **unsaid)
    arm(tmp_path, "y", [5, 6], **({"protocol": "other"} if recorded else {"episodes": 50} | unsaid))
    assert "the episode lists differ" in report()
    assert all(column(tmp_path, "summary", "success"))
    assert column(tmp_path, "comparisons", "p_value") == [""]


@pytest.mark.parametrize(
    ("changes", "how", "differing"),
    [
        ({}, {}, ""),
        ({"backbone.init": "random"}, {}, ""),
        ({"policy.width": 64}, {}, "policy.width"),
        ({"train.updates": 7}, {}, "train.updates"),
        ({"backbone.mode": "lora"}, {}, "backbone.mode"),
        ({"data.percent": 50}, {}, "data.percent; the choice of training episodes"),
        ({}, {"precision": ["float32", "bfloat16"]}, "precision"),
        ({}, {"simulator": {"mujoco": "9"}}, "the simulator's mujoco"),
    ],
)
def test_what_else_differs_is_named(report, tmp_path, changes, how, differing):
    arms = [arm(tmp_path, "x", [5, 9]), arm(tmp_path, "y", [5, 9], changes, **how)]
    for varies in (None, ["backbone"], ["backbone", *changes]):
        if varies:
            write_study(tmp_path, varies, arms)
        expected = "" if varies and varies[1:] else differing
        assert ("also differ in" in report()) == bool(expected)
        assert column(tmp_path, "verdicts", "also_differ_in") == [expected]
        assert bool(column(tmp_path, "comparisons", "p_holm")[0]) == (not expected)


def test_a_backbones_files_may_not_change_within_an_ablation(report, tmp_path):
    arms = [arm(tmp_path, "x", [5, 9], {"backbone.taps": n}, f"x{n}") for n in (1, 8)]
    write_study(tmp_path, ["backbone", "backbone.taps"], arms)
    for path in tmp_path.glob("x1/*/run.json"):
        path.write_text(re.sub('"backbone": "', '"backbone": "moved', path.read_text()))
    assert "also differ in the backbone's files" in report()


def test_a_study_shows_what_it_planned_and_lacks(report, tmp_path):
    arms = [arm(tmp_path, b, [n, n + 2, n + 3]) for b, n in (("x", 50), ("y", 20), ("z", 30))]
    arms[0] |= {"name": "the reference", "splits": ["s", "later"]}
    arms.append({"name": "w", "settings": {"backbone": "w"}, "runs": ["w/0", "w/1"]})
    write_study(tmp_path, ["backbone"], arms, [[name, "the reference"] for name in "yzw"])
    shutil.rmtree(tmp_path / "z" / "2")
    text = report()
    assert "z is incomplete on s, so not scored: no records from the run z/2" in text
    assert "| the reference | 0–3 of 3 | missing | 51.7 " in text
    scored = [(r["backbone"], r["split"]) for r in sheet(tmp_path, "summary") if r["success"]]
    assert scored == [("x", "s"), ("y", "s")]
    y, z, w = sheet(tmp_path, "comparisons")
    assert float(y["p_holm"]) == pytest.approx(3 * float(y["p_value"]), rel=1e-4)
    assert z["p_value"] == w["p_value"] == ""


def test_a_study_expects_all_of_its_benchmarks_splits(report, tmp_path):
    write_study(tmp_path, [], [arm(tmp_path, "x", [5, 9], benchmark="robotwin", splits=[ID])])
    assert "x is incomplete on clean2random" in report()
    for path in tmp_path.rglob("run.json"):
        path.write_text(path.read_text().replace('"randomised": false', '"randomised": true'))
    assert "incomplete" not in report()


def test_a_control_is_never_taken_for_its_arm(report, tmp_path):
    fewer, blank = {"eval.episodes": 20}, {"eval.control": "blank_image", "eval.episodes": 20}
    arms = [arm(tmp_path, b, [10, 12], episodes=20, evaluation=fewer) for b in "xy"]
    arm(tmp_path, "x", [0, 2], episodes=20, evaluation=blank)
    arm(tmp_path, "x", [70, 72])
    write_study(tmp_path, ["backbone"], arms)
    text = report()
    assert "| x | 2 | 55.0" in text and "| x (eval.control=blank_image) | 2 | 5.0" in text
    assert len(sheet(tmp_path, "comparisons")) == 1
    write_study(tmp_path, ["backbone"], [each | {"evaluation": {}} for each in arms])
    assert "| x | 2 | 71.0" in (text := report()) and "| y | 0 of 2 | missing" in text
    write_study(tmp_path, ["backbone"], arms)
    for folder in [*tmp_path.glob("x/*/eval/default"), *tmp_path.glob("x/*/eval/eval.episodes*")]:
        shutil.rmtree(folder)
    assert "| x | 0 of 2 | missing" in report()


def test_a_damaged_study_is_named(report, tmp_path):
    arms = [arm(tmp_path, "x", [5])]
    for changed, pairs in ((arms * 2, None), (arms, [["x", "y"]]), ([{"name": "x"}], None)):
        write_study(tmp_path, [], changed, pairs)
        with pytest.raises(OctapError, match=r"study\.json is damaged"):
            report()


def test_copied_and_absent_seeds_are_named(report, tmp_path):
    arm(tmp_path, "x", [5, 5, 5], splits=["s", "z"], weights="same")
    write_episodes(tmp_path / "x" / "2", {"s": {"t": 5}}, weights="same")
    assert "not independent runs" in (text := report()) and "no records of seed 2 on z" in text


def test_the_papers_scores_stand_beside_their_like(report, tmp_path):
    def run(name, changes, benchmark, trained, scored):
        write_run(
            tmp_path / name, "groundingpi", 0, changes, benchmark, tasks=map(str, range(trained))
        )
        write_episodes(
            tmp_path / name, {s: dict.fromkeys(map(str, range(n)), 8) for s, n in scored}
        )

    full, clean = [(ID, 100), ("clean2random", 50)], [(ID, 50), ("clean2random", 50)]
    run("full", {}, "robotwin", 50, full)
    run("only clean was downloaded", {"train.lr": 1}, "robotwin", 50, clean)
    run("random", {"backbone.init": "random"}, "robotwin", 50, full)
    run("half", {"data.percent": 50}, "robocasa_gr1", 24, [(ID, 24)])
    run("one task", {"train.lr": 1}, "robocasa_gr1", 1, [(ID, 1), ("unseen_appearance", 18)])
    lines = [line for line in report().splitlines() if line.startswith("| groundingpi")]
    beside = [re.findall(r"reported ([\d.]+)", line) for line in lines if "−" not in line[:70]]
    assert beside == [["28.75"], [], ["66.20", "17.60"], [], ["17.60"]]
    assert {row["success"] for row in sheet(tmp_path, "summary")} == {"8.00"}
    assert all("2609.39601" in source for source in column(tmp_path, "reported", "source"))


def test_curves_join_rows_that_differ_in_one_setting(tmp_path):
    for backbone in "xy":
        arm(tmp_path, backbone, [5])
        arm(tmp_path, backbone, [5], {"data.percent": 25, "train.updates": 25}, f"{backbone}25")
    arm(tmp_path, "x", [5], {"backbone.taps": 1}, "x1")
    [section] = arrange(Results.read(tmp_path))
    found = {
        key: {name: set(line) for name, line in series.items()}
        for key, series in curves.sweeps(section).items()
    }
    shares = {"25", "100"}
    assert found == {"backbone.taps": {"x": {"1", "8"}}, "data.percent": {"x": shares, "y": shares}}


def test_held_out_errors_are_reported_and_compared(tmp_path):
    errors = {"x": [20, 22, 21, 23, 19], "y": [120, 150, 140, 130, 145]}
    for backbone in errors:
        for seed, error in enumerate(errors[backbone]):
            run = write_run(place := tmp_path / backbone / str(seed), backbone, seed, {}, "custom")
            result = {"split": "held_out", "episodes": 4, "steps": 90, "error_percent": error}
            result["mean_absolute_error"] = [["grip", error / 100]]
            write_json(place / "eval" / "default" / "held_out.json", identity(run) | result)
    page.report(tmp_path)
    assert column(tmp_path, "held_out", "error_percent") == ["21.00", "137.00"]
    [row] = sheet(tmp_path, "comparisons")
    theirs = stats.ttest_ind(*errors.values(), equal_var=False)
    assert float(row["p_holm"]) == pytest.approx(theirs.pvalue, rel=1e-5)
    assert float(row["ci_low"]) == pytest.approx(theirs.confidence_interval().low, abs=0.01)
    assert "| grip | 0.21 | 1.37 |" in (tmp_path / "report" / "report.md").read_text()
    text = (tmp_path / "report" / "index.html").read_text()
    assert "held_out.png" in text and "Not evaluated" not in text and not sheet(tmp_path, "summary")
    for path in tmp_path.glob("y/*/eval/default/held_out.json"):
        write_json(path, json.loads(path.read_text()) | {"held_out": {"other": [1, 2, 3, 4]}})
    page.report(tmp_path)
    assert column(tmp_path, "verdicts", "verdict") == ["no verdict: different episode lists"]


def test_a_whole_report_opens_offline_and_leaves_nothing_stale(tmp_path, monkeypatch):
    settings = [{}, {"data.percent": 50}, {"backbone.taps": 2}]
    arms = [
        arm(tmp_path, "x", [80, 90], changes, f"a{n}", splits=[ID, "far"], video="v.mp4")
        for n, changes in enumerate(settings)
    ]
    arms[0]["name"] = AWKWARD
    write_video(tmp_path / "a0/0/eval/default/v.mp4", np.zeros((3, 32, 32, 3), np.uint8), 5, False)
    write_study(tmp_path, ["data.percent", "backbone.taps"], arms, name=AWKWARD)
    out = tmp_path / "report"
    out.mkdir()
    (out / "my notes.tex").write_text("a user's")
    page.report(tmp_path)

    def files():
        return {str(path.relative_to(out)) for path in out.rglob("[!.]*") if path.is_file()}

    text = (out / "index.html").read_text()
    linked = set(re.findall(r'(?:src|href)="(?!#|data:)([^"]*)"', text))
    assert linked == files() - {"index.html", "my notes.tex"} and "<script" not in text
    figures = "success gaps drop tasks data_efficiency ablation-backbone_taps loss episodes"
    assert {f"{stem}.{kind}" for stem in figures.split() for kind in ("png", "pdf")} <= linked
    assert text.count("<video") == 4 and column(tmp_path, "drop", "drop") == ["42.50"] * 3
    assert column(tmp_path, "seeds", "name")[0] == f"'{AWKWARD}"

    monkeypatch.setattr(page, "named_figures", lambda *_: ())
    (tmp_path / "study.json").unlink()
    for name in ("a0", "a1"):
        shutil.rmtree(tmp_path / name)
    page.report(tmp_path)
    current = files() - {"my notes.tex"}
    assert not [name for name in current if re.search("png|pdf|mp4|gaps", name)]

    arm(tmp_path, "x", [1], settings[2], "conflicting", splits=[ID, "far"])
    with pytest.raises(OctapError, match="two different results"):
        page.report(tmp_path)
    assert files() == {"my notes.tex", *(f"outdated/{name}" for name in current)}
    shutil.rmtree(tmp_path / "conflicting")
    page.report(tmp_path)
    assert files() == {"my notes.tex", *current}


def test_names_stay_text_in_markdown(report, tmp_path):
    from markdown_it import MarkdownIt  # rich brings it

    names = [AWKWARD, "_a_ **b** [c](d) &amp; ~~e~~", "12. first", "- second", "+ third"]
    arms = [arm(tmp_path, f"b{n}", [5, 9]) | {"name": name} for n, name in enumerate(names)]
    write_study(tmp_path, ["backbone"], [each | {"splits": ["s", "z"]} for each in arms])
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(report())
    texts = [t.children[0].content for t in tokens if len(t.children or ()) == 1]
    for name in map(markup.one_line, names):
        assert name in texts and any(text.startswith(f"{name} is incomplete") for text in texts)


def test_latex_is_escaped():
    assert markup.latex("[a]_b & 5% \\input{x}") == r"{[}a{]}\_b \& 5\% \textbackslash{}input\{x\}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(report, tmp_path):
    arms = [
        arm(tmp_path, backbone, [50, 59], benchmark="robocasa_gr1", splits=[ID, AWKWARD])
        for backbone in ["groundingpi", *"abcdefg"]
    ]
    arms[1]["name"] = AWKWARD[1:]
    write_study(tmp_path, [], arms)
    report()
    tables = sorted((tmp_path / "report").glob("*.tex"))
    assert len(tables) == 4
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        + "".join(rf"\input{{report/{table.name}}}" for table in tables)
        + r"\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "too large" not in done.stdout, done.stdout[-2000:]


def test_a_score_that_is_not_the_whole_benchmarks_says_so_wherever_it_goes(report, tmp_path):
    def run(backbone, trained, scored, **how):
        write_run(tmp_path / backbone, backbone, 0, {}, "robocasa_gr1", tasks="t" * trained)
        write_episodes(tmp_path / backbone, {ID: dict.fromkeys(map(str, range(scored)), 8)}, **how)

    run("groundingpi", 24, 24)
    assert "Not the whole" not in (text := report()) and "reported 37.75" in text
    run("groundingpi", 24, 24, simulator={"robocasa": "0.2.0+stand-ins"})
    assert "reported 37.75" not in report()
    short = {"evaluation": {"eval.step_limit": 8}, "simulator": {"robocasa": "0.2.0+stand-ins"}}
    run("other", 2, 2, **short)
    name = "other (eval.step_limit=8)"
    said = (
        f"Not the whole benchmark: evaluated among placeholder assets; "
        f"{name} trained on 2 of 24 tasks; {name} scored on only some of the tasks."
    )
    assert f"- {markup.markdown(said)}" in report()
    assert all("placeholder assets" in scope for scope in column(tmp_path, "summary", "scope"))
    assert column(tmp_path, "tasks", "name")[-1] == name
    assert markup.latex(said) in (tmp_path / "report" / "success.tex").read_text()
    assert "Not the whole" not in (tmp_path / "report" / "reported.tex").read_text()


def test_a_score_from_another_dataset_is_named_and_has_no_counterpart(report, tmp_path):
    other = {"data.source": "X-Embodiment"}
    write_run(tmp_path, "groundingpi", 0, other, "robocasa_gr1", tasks="t" * 24)
    write_episodes(tmp_path, {ID: dict.fromkeys(map(str, range(24)), 8)})
    assert "trained on X-Embodiment data" in (text := report()) and "reported 37.75" not in text


def test_a_control_that_every_row_shares_is_still_named(report, tmp_path):
    arm(tmp_path, "x", [5, 6], evaluation={"eval.control": "blank_image"})
    assert "benchmark: evaluated with eval.control=blank_image." in report()


def test_a_control_in_a_group_file_is_named_and_has_no_counterpart(report, tmp_path):
    write_run(tmp_path, "groundingpi", 0, {}, "robocasa_gr1", tasks="t" * 24)
    wins = {ID: dict.fromkeys(map(str, range(24)), 8)}
    write_episodes(tmp_path, wins, evaluation={"eval": "blind"}, control="blank_image")
    assert (
        "evaluated with eval.control=blank" in (text := report()) and "reported 37.75" not in text
    )


def test_a_control_leaves_a_studys_gaps_and_ablation_as_they_were(report, tmp_path):
    arms = [arm(tmp_path, "x", [5, 9], {"backbone.taps": n}, f"x, {n}") for n in (2, 4)]
    write_study(tmp_path, ["backbone.taps"], arms)
    report()
    gaps = (tmp_path / "report" / "gaps.tex").read_text()
    assert "From 2 seeds, with 100 episodes" in gaps and r"\label{tab:octap-gaps}" in gaps
    for run in (run for each in arms for run in each["runs"]):
        write_episodes(tmp_path / run, {"s": {"t": 0}}, 30, {"eval.control": "blank_image"})
    assert "episode lists" not in (text := report()) and "Not the whole" not in text
    assert (tmp_path / "report" / "gaps.tex").read_text() == gaps
    [section] = arrange(Results.read(tmp_path))
    assert list(curves.sweeps(section)["backbone.taps"]) == ["x"]
    assert "x, 4 − x, 2" in report("x, 2") and "x, 2 − x, 4" in report("x, 4")


def test_half_the_tasks_in_both_kinds_of_scene_are_not_all_of_them(report, tmp_path):
    write_run(tmp_path, "x", 0, {}, "robotwin")
    wins = {f"{n}{kind}": 1 for n in range(25) for kind in ("", ".randomized")}
    write_episodes(tmp_path, {ID: wins}, 2)
    (tmp_path / "run.json").unlink()
    assert "only some of the tasks" in report()


def test_a_row_with_fewer_splits_is_drawn_beside_the_papers_scores(tmp_path):
    for percent, splits in ((50, [ID]), (100, [ID, "unseen_appearance"])):
        changes = {"data.percent": percent}
        arm(tmp_path, "groundingpi", [5], changes, str(percent), "robocasa_gr1", splits)
    page.report(tmp_path)
    assert (tmp_path / "report" / "data_efficiency.png").exists()


def test_seeds_that_saw_their_columns_in_another_order_are_named(report, tmp_path):
    arm(tmp_path, "x", [5, 6])
    for seed, names in enumerate(("ab", "ba")):
        place = tmp_path / "x" / str(seed)
        replace(Run.read(place), embodiment={"action_names": list(names)}).write(place)
    assert "differ in the layout" in report()


@pytest.mark.parametrize("wins", [0, 100])
def test_a_split_that_tells_no_run_apart_is_named(report, tmp_path, wins):
    arm(tmp_path, "x", [wins, wins])
    arm(tmp_path, "y", [wins, 50])
    assert "every run scored" not in report()
    arm(tmp_path, "y", [wins, wins])
    assert f"On s, every run scored {wins}%" in report()


def verdicts(folder):
    return [text.removeprefix("no verdict: ") for text in column(folder, "verdicts", "verdict")]


def test_copied_seeds_get_no_verdict(report, tmp_path):
    arm(tmp_path, "x", [90, 90, 90], weights="same")
    arm(tmp_path, "y", [5, 6, 7])
    report()
    assert verdicts(tmp_path) == ["seeds with identical weights"]


@pytest.mark.parametrize("left", ["a cut line", "a run", "an empty folder"])
def test_the_survivors_of_a_sweep_get_no_verdict(left, report, tmp_path):
    for backbone, wins in (("x", 90), ("y", 10)):
        for seed in range(4):
            write_run(run := tmp_path / f"backbone={backbone},seed={seed}", backbone, seed)
            file = write_episodes(run, {"s": {"t": wins + seed}})
    assert "4 seeds can miss a failure that strikes up to 53% of runs" in report()
    assert verdicts(tmp_path) == ["real"]
    file.write_text(file.read_text()[:50])
    if left != "a cut line":
        shutil.rmtree(run / "eval" if left == "a run" else run)
        run.mkdir(exist_ok=True)
    assert "y has no records of seed 3" in report() and verdicts(tmp_path) == ["seeds are missing"]


def test_a_foreign_file_cut_in_a_seeds_first_line_withholds_the_verdicts(report, tmp_path):
    write(
        tmp_path,
        [
            r
            for b, n in ("x9", "y1")
            for s in range(3)
            for r in records(10 * int(n), backbone=b, seed=s)
        ],
    )
    with (tmp_path / "episodes.jsonl").open("a") as file:
        file.write('{"benchmark": "b", "backbone": "y", "se')
    assert "may have lost a seed" in report() and verdicts(tmp_path) == [
        "a records file is cut off"
    ]


def test_a_studys_family_is_all_it_declares_or_its_primary_comparisons(report, tmp_path):
    wins = {"x": [80, 82, 84], "y": [40, 44, 42], "z": [60, 62, 64]}
    write_study(tmp_path, ["backbone"], [arm(tmp_path, b, wins[b], splits="st") for b in wins])
    for reference in (None, "y"):
        report(reference)
        first = sheet(tmp_path, "comparisons")[0]
        assert float(first["p_holm"]) == pytest.approx(6 * float(first["p_value"]), rel=1e-4)
    file = tmp_path / "study.json"
    write_json(file, json.loads(file.read_text()) | {"primary": [["y", "x", "s"]]})
    report()
    first, second, *_ = sheet(tmp_path, "comparisons")
    assert first["p_holm"] == first["p_value"] and second["ci_low"]
    assert verdicts(tmp_path) == ["real", *["not a primary comparison"] * 5]


def test_a_users_own_files_in_the_report_folder_are_never_touched(report, tmp_path):
    arm(tmp_path, "x", [5])
    (out := tmp_path / "report").mkdir()
    for name in ("index.html", "loss.png"):
        (out / name).write_text("mine")
    with pytest.raises(OctapError, match=r"holds index\.html, which Octap did not write"):
        report()
    (out / "index.html").rename(out / "mine.html")
    report()
    assert (out / "mine.html").read_text() == (out / "loss.png").read_text() == "mine"
    (out / "success.tex").write_text("edited")
    with pytest.raises(OctapError, match=r"holds success\.tex"):
        report()


def test_any_named_metric_is_scored_and_compared(tmp_path):
    write(tmp_path, [
        record | {"metrics": {"reward": -level - seed - record["episode"]}}
        for backbone, level in (("x", 0), ("y", 50))
        for seed in range(3)
        for record in records(1, 3, backbone=backbone, seed=seed)
    ])  # fmt: skip
    page.report(tmp_path)
    assert column(tmp_path, "summary-reward", "reward") == ["-2.00", "-52.00"]
    assert column(tmp_path, "summary-reward", "ci_low")[0] == "-4.48"
    assert column(tmp_path, "verdicts-reward", "verdict") == ["real"]
    assert column(tmp_path, "verdicts", "verdict") == ["within noise"]
    assert (tmp_path / "report" / "scores-reward.pdf").exists()


def test_failures_and_simple_solvers_are_reported(report, tmp_path):
    reasons = [None] * 5 + ["wrong object"] * 3 + ["dropped"] * 2
    write(tmp_path, [
        record | {"failure": reason, "baselines": {"chance": (0.25, 0.5)[record["episode"] % 2]}}
        for record, reason in zip(records(5, 10), reasons, strict=True)
    ])  # fmt: skip
    assert "| x, s | 30.0 | 20.0 |" in (text := report()) and "| (chance) |  | 37.5 |" in text
    assert column(tmp_path, "failures", "reason") == ["wrong object", "dropped"]


def test_a_revised_split_never_pools_with_its_earlier_records():
    old, new = summarise(records(10) + records(90, seed=1, revision=2))[::-1]
    assert (old.split, old.estimate.value, new.split, new.estimate.value) == ("s_v1", 10, "s", 90)
    assert summarise(records(10))[0].split == "s"


def test_a_path_is_not_read_as_settings():
    path, variant = "runs/lr=1,seed=0,train.lr=2/model", "data=1,backbone.model.path={},train.lr=3"
    [old] = summarise(records(1, variant=variant.format(path)))
    assert old.condition.settings == {"data": "1", "backbone.model.path": path, "train.lr": "3"}
    settings = {"backbone.model.path": "a,train.lr=2"}
    [new] = summarise(records(1, variant=label(settings), settings=settings))
    assert new.condition.settings == settings


def test_a_control_from_a_group_file_stays_out_of_ablation_figures(tmp_path):
    for n in (2, 4):
        arm(tmp_path, "x", [5], {"backbone.taps": n}, f"x{n}")
        write_episodes(tmp_path / f"x{n}/0", {"s": {"t": 0}}, 9, {"eval": "my"}, control="blank")
    [section] = arrange(Results.read(tmp_path))
    found = curves.sweeps(section)
    assert list(found) == ["backbone.taps"] and list(found["backbone.taps"]) == ["x"]


@pytest.mark.parametrize(
    ("line", "message"),
    [("[" * 100_000, "nested too deeply"), ('{"a": "\\ud83d"}', "Unicode")],
    ids=["deep", "surrogate"],
)
def test_an_unreadable_line_is_named(line, message, refusal, tmp_path):
    (tmp_path / "episodes.jsonl").write_text(line + "\n")
    assert message in (said := refusal("report", tmp_path)) and "line 1" in said


def test_a_seed_that_is_missing_amid_the_others_withholds_the_verdict(report, tmp_path):
    for kept, verdict in (((0, 1, 2), "real"), ((0, 1, 3), "seeds are missing")):
        rows = [r for seed in range(4) for r in records(90, seed=seed)]
        write(tmp_path, rows + [r for seed in kept for r in records(10, backbone="y", seed=seed)])
        assert ("numbers of seeds differ" in report()) == (verdict == "real")
        assert verdicts(tmp_path) == [verdict]


def test_a_seed_that_died_before_its_data_was_hashed_is_missed(report, tmp_path):
    arm(tmp_path, "x", [90, 91, 92])
    arm(tmp_path, "y", [10, 11, 12])
    run = write_run(tmp_path / "y" / "3", "y", 3)
    contents = run.contents | {"data.root": "feedbeef-unread"}
    replace(run, contents=contents, variant="data=feedbeef", changes={}).write(tmp_path / "y" / "3")
    report()
    assert verdicts(tmp_path) == ["seeds are missing"]


def test_a_part_of_a_study_is_held_to_its_plan(report, tmp_path):
    arms = [arm(tmp_path, b, [n, n, n], name=f"b/{b}") for b, n in (("x", 90), ("y", 10))]
    write_study(tmp_path, ["backbone"], arms)
    shutil.rmtree(tmp_path / "b" / "y" / "2")
    page.report(tmp_path / "b")
    assert verdicts(tmp_path / "b") == ["incomplete"]


def test_each_row_has_its_own_solvers_and_all_of_its_failures(report, tmp_path):
    new = {"failure": "dropped", "baselines": {"chance": 0.25}}
    rows = records(4, 10) + [r | new if not r["success"] else r for r in records(4, 10, seed=1)]
    write(tmp_path, rows + records(1, 10, backbone="y", baselines={"chance": 0.5}))
    assert "| (chance, for x) |  | 25.0 |" in (text := report()) and "for y) |  | 50.0 |" in text
    found = {row["reason"]: row["percent"] for row in sheet(tmp_path, "failures")}
    assert found == {"dropped": "30.00", "not recorded": "30.00"}
