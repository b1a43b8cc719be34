"""Small studies that really run, through Hydra's launchers."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from processes import family, has_ended, wait_until

from experiments.config.options import Options
from experiments.launch.launcher import Launcher
from experiments.launch.slurm import QueueWatcher, begin, require_not_queued
from experiments.launch.sweep import _tasks
from experiments.launch.task import Runner, Task
from experiments.runtime.cores import usable_cores
from experiments.study.design import Design
from experiments.study.manifest import write_manifest
from experiments.study.run import _at_once
from octap import OctapError
from octap.formats import append_line, read_lines

SLURM = ["hydra/launcher=submitit_slurm", "hydra.launcher.mem_gb=3"]
slurm = [pytest.mark.outside, pytest.mark.skipif(not shutil.which("sbatch"), reason="no Slurm")]


@pytest.fixture
def study(tiny, tmp_path):
    """The command for a user's own file."""
    settings = dict(option.split("=", 1) for option in tiny if option != "backbone=dinov2_small")
    settings |= {"eval.episodes": 2, "eval.tasks": "lift", "eval.workers": 1, "eval.videos": 0}
    content = {
        "benchmarks": ["tabletop"],
        "backbones": [
            {"ours": {"backbone": "dinov2_small"}},
            {"l'autre, café": {"backbone": "dinov2_small", "backbone.init": "random"}},
            {"broken": {"backbone": "dinov2_small", "backbone.taps": 7, "policy.blocks": 2}},
        ],
        "seeds": [0],
        "splits": ["in_distribution"],
        "reference": "ours",
        "settings": settings | {"eval.step_limit": 8},
    }
    (file := tmp_path / "mine.yaml").write_text(json.dumps(content, ensure_ascii=False))
    return [f"study={file}", f"out={tmp_path / 'my study'}"]


def stamps(folder):
    files = [*folder.rglob("policy/model.safetensors"), *folder.rglob("episodes.jsonl")]
    return {file: file.stat().st_mtime_ns for file in files}


def table(out, name):
    return list(csv.DictReader((out / "report" / name).open()))


def updates(run):
    return [row["update"] for row in read_lines(run / "metrics.jsonl")]


@pytest.mark.parametrize(
    "launcher",
    [["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"], pytest.param(SLURM, marks=slurm)],
    ids=["joblib", "slurm"],
)
def test_a_study_runs_past_a_failure_and_then_only_what_is_new(
    launcher, study, octap, refusal, tmp_path, capsys
):
    out = tmp_path / "my study"
    said = refusal("study", *study, *launcher)
    assert "1 of 3 runs failed" in said and "broken, seed 0: policy.blocks must be" in said
    assert len(before := stamps(out)) == 4
    assert sorted(row["episodes"] for row in table(out, "summary.csv")) == ["0", "2", "2"]

    both = 'backbones=[ours,"l\'autre, café"]'
    octap("study", *study, *launcher, both)
    assert stamps(out) == before and len(list(out.glob("logs/*"))) == 1
    [gap] = table(out, "comparisons.csv")
    assert gap["difference"] and not gap["p_value"]  # one seed gives no verdict

    capsys.readouterr()
    octap("plan", *study, "backbones=ours", "seeds=0,1", "format=json")
    assert [row["status"] for row in json.loads(capsys.readouterr().out)] == ["finished", "new"]
    octap("study", *study, "backbones=ours", "seeds=0,1")
    assert before.items() < stamps(out).items() and len(stamps(out)) == 6

    described = (out / "study.json").read_bytes()
    assert "train.lr (was" in refusal("study", *study, "train.lr=0.1")
    octap("collect", f"out={tmp_path / 'other'}", "collect.episodes=1", "collect.workers=1")
    assert "the dataset changed" in refusal("study", *study, f"data.root={tmp_path / 'other'}")
    assert (out / "study.json").read_bytes() == described


def test_a_trial_gives_costs_and_leaves_no_run(study, octap, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("experiments.study.trial.SECONDS", 0)
    octap("plan", *study, "backbones=ours", "trial=true", "format=json")
    [row] = json.loads(capsys.readouterr().out)
    assert min(row["train_hours"], row["eval_hours"], row["disk_gb"]) > 0
    assert not (tmp_path / "my study").exists()


def test_a_run_spreads_over_processes_and_evaluates_in_shards(study, octap, tmp_path):
    octap("study", *study, "backbones=ours", "processes=2", "train.parallel=fsdp")
    assert len(list(tmp_path.glob("my study/*/*/*/eval/*/shard-?-of-2/episodes.jsonl"))) == 2
    assert table(tmp_path / "my study", "summary.csv")[0]["episodes"] == "2"


def test_a_plain_sweep_goes_on_after_a_failure(tiny, refusal, tmp_path):
    said = refusal("train", "-m", *tiny, "policy.blocks=2,16", f"out={tmp_path}")
    assert "1 of 2 runs failed" in said and "policy.blocks=2:" in said
    assert len(list(tmp_path.glob("*/policy"))) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_study_saves_and_leaves_no_process(number, study, tmp_path):
    run = tmp_path / "my study" / "tabletop" / "ours" / "seed=0"
    endless = ["train.updates=100000", "train.checkpoint_every=100000", "train.workers=1"]
    line = [sys.executable, "-m", "octap", "study", *study, *endless]
    with subprocess.Popen(line, start_new_session=True) as process:
        wait_until(lambda: updates(run))
        started = family(process)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    wait_until(lambda: all(map(has_ended, started)), 60)
    assert [int(folder.name) for folder in (run / "checkpoints").iterdir()] == updates(run)[-1:]
    assert len(list(run.parents[1].glob("*/seed=*"))) <= usable_cores()  # no other was begun


def test_small_runs_get_a_core_each(study, monkeypatch):
    def at_once(*more):
        [job] = Options("study").jobs(study)
        return _at_once(Design(job, more))

    monkeypatch.setenv("OCTAP_CORES", "2")
    assert at_once() == 2
    assert at_once("hydra/launcher=basic") == at_once("backbone.mode=finetune") == 0


def interrupt_locally(process):
    for child in psutil.Process(process.pid).children(True):
        if "submitit.core._submit" in child.cmdline():
            child.send_signal(signal.SIGUSR2)


def on_slurm(*command):
    def interrupt(process):
        [job] = subprocess.check_output(["squeue", "-ho%i", "-noctap"], text=True).split()
        subprocess.run([*command, job], check=True)

    return interrupt


@pytest.mark.parametrize(
    ("launcher", "interrupt"),
    [
        (["hydra/launcher=submitit_local"], interrupt_locally),
        pytest.param(SLURM, on_slurm("scancel", "--signal=USR2"), marks=slurm),
        pytest.param(SLURM, on_slurm("scontrol", "requeue"), marks=slurm),
    ],
    ids=["local", "slurm's time limit", "slurm's pre-emption"],
)
def test_a_job_of_two_ranks_saves_and_is_requeued(launcher, interrupt, study, tmp_path):
    run = tmp_path / "my study" / "tabletop" / "ours" / "seed=0"
    options = [*launcher, "hydra.launcher.tasks_per_node=2", "backbones=ours", "train.updates=40"]
    with subprocess.Popen([sys.executable, "-m", "octap", "study", *study, *options]) as process:
        wait_until(lambda: updates(run))
        interrupt(process)
    assert process.returncode == 0 and updates(run) == list(range(1, 41))
    [log] = run.parents[2].glob("logs/*/0.0.log")
    assert "Saved a checkpoint" in log.read_text() and "Resuming after" in log.read_text()
    assert len(list(run.glob("eval/*/shard-?-of-2/episodes.jsonl"))) == 2
    assert table(run.parents[2], "summary.csv")[0]["success"]


@pytest.mark.outside
@pytest.mark.skipif(not shutil.which("sbatch"), reason="no Slurm")
def test_a_queued_run_is_not_submitted_twice_and_a_cancelled_one_is_noticed(study, refusal):
    line = ["study", *study, *SLURM, "train.updates=100000", "backbones=ours", "seeds=0,1,2"]

    def queue():
        return subprocess.check_output(["squeue", "-rho%i", "-noctap"], text=True).split()

    command = [sys.executable, "-m", "octap", *line]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        wait_until(lambda: len(queue()) == 3)
        try:
            job = queue()[0].partition("_")[0]
            assert refusal(*line, "seeds=1,3").endswith(f"scancel {job}_1\n")
        finally:
            subprocess.run(["scancel", "-noctap"], check=True)
        said = first.communicate(timeout=180)[1]
    assert first.returncode == 1 and said.count("killed or cancelled") == 3


def test_queued_work_is_known_however_it_is_spelled(finished_run, monkeypatch, tmp_path):
    def work(command, *line, multirun=False):
        tasks, _ = _tasks(command, Options(command).jobs(line, multirun), multirun)
        return [task.work for task in tasks]

    monkeypatch.chdir(finished_run)
    monkeypatch.setattr("submitit.SlurmJob.watcher", None)
    blind, train = "eval.control=blank_image", ["backbone=vit_base", "data.root=d"]
    sweep = work("train", *train, "out=s", "seed=0,1", multirun=True)
    begin(tmp_path, [*work("eval", "run=.", blind), *sweep])
    listed = "".join(f"7_{n} {tmp_path}/.submitit/job.sh\n" for n in range(3)) + "8 (null)\n"
    monkeypatch.setattr("subprocess.check_output", lambda *_, **__: listed)
    for other in (["eval.control=wrong_instruction"], [blind, "eval.shard=2/4"], []):
        require_not_queued(work("eval", "run=.", *other))
    with pytest.raises(OctapError, match=r"scancel 7_0$"):
        require_not_queued(work("eval", f"run={finished_run}", blind, "eval.workers=1"))
    with pytest.raises(OctapError, match=r"scancel 7_2$"):
        require_not_queued(work("train", *train, "seed=1", "out=s/backbone=vit_base,seed=1"))


def test_slurm_jobs_end_when_the_queue_says_so_or_forgets_them(monkeypatch):
    watcher, listed = QueueWatcher(), {}
    monkeypatch.setattr(
        "subprocess.check_output",
        lambda *_, **__: "".join(f"{job} {state}\n" for job, state in listed.items()).encode(),
    )

    def ended():
        watcher.update()
        return [job for job in ("7_0", "7_1", "8") if watcher.is_done(job, "cache")]

    listed |= {"7_0": "SUSPENDED", "7_1": "PREEMPTED"}
    assert ended() == []
    listed |= {"7_0": "CANCELLED", "8": "TIMEOUT"}
    assert ended() == ["7_0"]
    del listed["8"]
    assert ended() == ["7_0", "8"]


def test_a_slurm_job_that_is_never_listed_is_given_up(monkeypatch):
    watcher = QueueWatcher()
    monkeypatch.setattr("subprocess.check_output", lambda *_, **__: b"7 PENDING\n")
    for now, ended in ((0, []), (60, []), (600, ["8"])):
        monkeypatch.setattr("experiments.launch.slurm.monotonic", lambda now=now: now)
        watcher.update()
        assert [job for job in ("7", "8") if watcher.is_done(job, "cache")] == ended


def test_a_submitted_run_is_announced_once_all_its_ranks_have_ended(monkeypatch, tmp_path):
    monkeypatch.setattr("experiments.launch.task.PEER_CHECK", 0.01)
    monkeypatch.setattr("experiments.launch.task.say", (said := []).append)
    runner = Runner([Task(name, []) for name in "abc"], tmp_path, 1, [], True)
    for place, failure in {
        "0.0": None,
        "1.0": None,
        "1.1": "bad",
        "2.0": None,
        "2.1": None,
    }.items():
        append_line(tmp_path / f"{place}.outcome", {"failure": failure})
    with runner.announcing(2):
        wait_until(lambda: len(said) == 2)
    assert said == ["[b] Failed: bad", "[c] Finished."]


def test_runs_that_share_a_machine_get_gpus_of_their_own(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7,9")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 5)
    seen = []

    def launch(self, launcher, count, folder):
        runner = launcher.task_function
        with runner.slot() as first, runner.slot() as second:
            seen.extend([launcher.joblib["n_jobs"], *first.values(), *second.values()])

    monkeypatch.setattr(Launcher, "_launch", launch)
    Launcher({"hydra/launcher": "joblib", "processes": "2"}).run([Task("a", [])], tmp_path)
    assert seen == [2, "4,5", "6,7"]


def test_eval_takes_a_studys_settings_and_a_study_checks_its_policies(
    study, octap, refusal, capsys, tmp_path
):
    octap("study", *study, "backbones=ours")
    capsys.readouterr()
    octap("eval", f"run={(out := tmp_path / 'my study')}", "format=json")
    [row] = json.loads(capsys.readouterr().out)
    assert row["episodes"] == 2 and len(list(out.rglob("episodes.jsonl"))) == 1
    octap("eval", f"run={out}", "eval.control=blank_image", "eval.videos=0", "eval.workers=1")
    assert [len(read_lines(file)) for file in out.rglob("episodes.jsonl")] == [2, 2]

    [file] = out.glob("*/ours/*/policy/model/model.safetensors")
    file.write_bytes(file.read_bytes()[:-64] + bytes(64))
    assert "damaged or changed after training" in refusal("study", *study, "backbones=ours")


def test_primary_comparisons_are_named_beforehand(study, octap, refusal, capsys, tmp_path):
    file, out = tmp_path / "mine.yaml", tmp_path / "my study"
    content = json.loads(file.read_text()) | {
        "seeds": [0, 1, 2],
        "splits": ["in_distribution", "clean2random"],
    }

    def write(**more):
        file.write_text(json.dumps(content | more))

    for primary, count in (([], 4), (["clean2random"], 2), ({"clean2random": ["broken"]}, 1)):
        write(primary=primary)
        octap("plan", *study)
        assert re.search(rf"p < 0.05/{count},|among {count} comparisons", capsys.readouterr().err)
    write_manifest(Design(Options("study").jobs(study)[0], []))
    assert json.loads((out / "study.json").read_text())["primary"] == [
        ["broken", "ours", "clean2random"]
    ]
    (out / "episodes.jsonl").touch()
    write(primary=["in_distribution"])
    assert "primary comparisons cannot change" in refusal("study", *study)
