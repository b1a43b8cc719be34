import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit

from experiments.analysis.comparisons import compare, pool_variances
from experiments.analysis.conditions import Condition
from experiments.analysis.metrics import SUCCESS
from experiments.analysis.score_table import summarise
from experiments.analysis.scores import Score
from experiments.analysis.sections import Row, Section
from experiments.analysis.statistics import (
    Sample,
    detectable_gap,
    holm,
    interval,
    missed_rate,
    paired,
    pool,
    welch,
)

STUDIES, SEEDS = 1000, 3


def judge(scores):
    """As a report does: all pairs, on all splits."""
    rows = {}
    for s in scores:
        row = rows.setdefault(s.condition, Row(s.condition.backbone, s.condition, {}, []))
        row.scores[s.split] = s
    section, pairs = (
        Section("b", SUCCESS, list(rows.values())),
        list(combinations(rows.values(), 2)),
    )
    pool_variances(section, pairs)
    found = compare(section, pairs, None, {})
    assert all(each.p_value is not None for each in found)  # or no winner would prove nothing
    return found


def score(backbone, values, episodes, split="s"):
    sample, condition = (
        Sample(values, len(values) * episodes),
        Condition("b", str(backbone), "", {}),
    )
    return Score(condition, split, SUCCESS, range(len(values)), 0, sample)


def simulate(rng, truths, spread, tasks=24, episodes=50):
    """A score for each true rate. Tasks differ in difficulty, and runs by `spread`."""
    ease = np.linspace(-0.6, 0.6, tasks) * min(*truths, 1 - max(truths))
    runs = np.array(truths)[:, None, None] + rng.normal(0, spread, (len(truths), SEEDS, 1))
    means = rng.binomial(episodes, np.clip(runs + ease, 0, 1)).mean(axis=2) * 100 / episodes
    return [score(n, values, tasks * episodes) for n, values in enumerate(means.tolist())]


def rates(studies, truth):
    """The share of studies with a real gap, and of intervals that cover the truth."""
    alarms, covered = [], []
    for scores in studies:
        alarms.append(any(each.significant for each in judge(scores)))
        covered += [s.estimate.low <= truth <= s.estimate.high for s in scores]
    print(f"real gaps {np.mean(alarms):.1%}, coverage {np.mean(covered):.1%}")
    return np.mean(alarms), np.mean(covered)


@pytest.mark.parametrize(
    ("methods", "truth", "spread", "tasks", "episodes"),
    [
        (2, 0.4, 0.008, 24, 50),
        (2, 0.4, 0.022, 24, 50),
        (8, 0.4, 0.022, 24, 50),
        (2, 0.97, 0.005, 2, 50),
        (2, 0.5, 0.0, 2, 5),  # seeds often agree exactly
    ],
)
def test_equal_methods_seldom_differ(methods, truth, spread, tasks, episodes):
    rng = np.random.default_rng(0)
    studies = (simulate(rng, [truth] * methods, spread, tasks, episodes) for _ in range(STUDIES))
    alarms, covered = rates(studies, 100 * truth)
    assert alarms <= 0.065 and covered >= 0.93


def test_equal_methods_seldom_differ_from_their_records():
    rng = np.random.default_rng(0)

    def study():
        for backbone, seed in np.ndindex(2, SEEDS):
            run = {"benchmark": "b", "backbone": str(backbone), "variant": "", "seed": seed}
            for number, won in enumerate((rng.random(60) < rng.normal(0.5, 0.1)).tolist()):
                yield run | {
                    "split": "s",
                    "task": "tu"[number % 2],
                    "episode": number,
                    "success": won,
                }

    alarms, covered = rates((summarise(study()) for _ in range(STUDIES)), 50)
    assert alarms <= 0.065 and covered >= 0.93


@pytest.mark.parametrize("spread", [0.008, 0.022])
def test_a_gap_of_five_run_sds_is_found(spread):
    rng = np.random.default_rng(0)
    gap = 5 * np.hypot(spread, np.sqrt(0.222 / 1200))  # a run's score has its episodes' noise too
    studies = (simulate(rng, [0.4, 0.4 + gap], spread) for _ in range(STUDIES))
    found = np.mean(
        [c.significant and c.gap.value < 0 for scores in studies for c in judge(scores)]
    )
    print(f"found {found:.1%}")
    assert found >= 0.8


@pytest.mark.parametrize(("seeds", "comparisons"), [(3, 1), (3, 7), (5, 7)])
def test_the_detectable_gap_has_80_percent_power(seeds, comparisons):
    rng, gap = np.random.default_rng(1), detectable_gap(seeds, comparisons, 2, 400)
    truths = rng.normal([[50 + gap / 2], [50 - gap / 2]], 2, (2000, 2, seeds))
    studies = (rng.binomial(400, truths / 100) / 4).tolist()
    p_values = [welch(*pool([[Sample(side, 400 * seeds) for side in s]])[0])[1] for s in studies]
    assert np.mean(np.array(p_values) < 0.05 / comparisons) == pytest.approx(0.8, abs=0.03)
    assert detectable_gap(seeds, comparisons, 2, 100) > 1.5 * gap


SHAPES = {
    "normal": lambda rng, size: rng.normal(60, 3, size),
    "tied": lambda rng, size: rng.normal(84, 0.5, size),
    "ceiling": lambda rng, size: 100 * expit(rng.normal(logit(0.98), 1, size)),
    "skewed": lambda rng, size: 90 - rng.exponential(10, size),
    "lumpy": lambda rng, size: rng.choice([82, 99], size) + rng.normal(0, 0.7, size),
    "bimodal": lambda rng, size: rng.choice([85, 20], size) + rng.normal(0, 3, size),
}


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize(
    ("backbones", "splits", "count"),
    [(2, 1, 800), (2, 5, 300)]
    + [
        pytest.param(*each, marks=pytest.mark.slow)
        for each in [(8, 1, 300), (3, 5, 200), (8, 5, 40)]
    ],
)
@pytest.mark.parametrize("shape", SHAPES)
def test_unlucky_seeds_seldom_make_a_winner(shape, backbones, splits, count, seeds):
    rng = np.random.default_rng(0)
    truths = SHAPES[shape](rng, (count, backbones, splits, seeds)).clip(0, 100)
    studies = truths.round() if shape in ("tied", "lumpy") else rng.binomial(100, truths / 100)
    wins = [
        any(each.significant for each in judge(
            score(b, study[b][s], 100, str(s)) for b, s in np.ndindex(backbones, splits)
        ))
        for study in studies.tolist()
    ]  # fmt: skip
    print(f"false wins {np.mean(wins):.1%}")
    assert np.mean(wins) <= 0.065


def test_a_tie_makes_no_jump():
    tied, near = (
        judge([score("a", a, 100), score("b", b, 100)])[0]
        for a, b in (([82] * 3, [86] * 3), ([82, 83, 82], [86, 87, 86]))
    )
    assert (tied.p_value, near.p_value) == pytest.approx((0.25, 0.25), abs=0.01)
    [two] = judge([score("a", [50, 50], 100), score("b", [50, 50], 100)])
    assert -25 < two.gap.low < -10


def test_five_seeds_borrow_no_variance():
    for seeds, found in ((4, False), (5, True)):
        steady = [score(n, [n] * seeds, 100) for n in (60, 75)]
        assert (
            judge([*steady, score("c", [20, 85, 20, 85, 20][:seeds], 100)])[0].significant == found
        )
    assert missed_rate(5) == pytest.approx(45.07, abs=0.01)


def test_a_plan_needs_no_heavy_library():
    code = "import sys, experiments.analysis.statistics; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "matplotlib"} & set(loaded)
    assert detectable_gap(1, 1, 2, 100) == np.inf


def test_above_its_floor_welch_is_scipys():
    rng = np.random.default_rng(0)
    for _ in range(50):
        a, b = (rng.normal(50, rng.uniform(1, 3), rng.integers(2, 7)) for _ in "ab")
        gap, p_value = welch(Sample(list(a), 10**9), Sample(list(b), 10**9))
        theirs = stats.ttest_ind(a, b, equal_var=False)
        assert (p_value, *gap[1:]) == pytest.approx((theirs.pvalue, *theirs.confidence_interval()))


@pytest.mark.parametrize(
    ("a", "b", "real"), [(0, 0, False), (100, 100, False), (50, 52, False), (0, 100, True)]
)
def test_seeds_that_agree_give_neither_zero_width_nor_zero_p(a, b, real):
    gap, p_value = welch(Sample([a] * 3, 300), Sample([b, b, b - 1e-13], 300))
    assert gap.high - gap.low > 1 and p_value > 1e-9 and (p_value < 0.05) == real
    drop = paired(Sample([a] * 3, 300), Sample([b] * 3, 300))
    assert drop.high - drop.low > 0.5


def test_errors_that_agree_get_no_interval_and_no_test():
    assert np.isnan(interval(Sample([5, 5], None)).low)
    assert welch(Sample([5, 5], None), Sample([6, 7], None)) is None


@pytest.mark.parametrize(
    ("a", "b", "ends"),
    [((56, 70), (48, 80), (5.24, 33.39)), ((4, 4), (2, 4), (-10.21, 85.0))],
    ids=["Newcombe's own example", "few episodes"],
)
def test_a_drop_is_never_surer_than_its_episodes(a, b, ends):
    drop = paired(*(Sample([100 * wins / count] * 2, count) for wins, count in (a, b)))
    assert (drop.low, drop.high) == pytest.approx(ends, abs=0.02)


def test_a_drop_is_paired_by_run():
    a, b = [90, 70, 50], [70, 55, 25]
    drop = paired(Sample(a, 3000), Sample(b, 3000))
    assert drop == pytest.approx((20, *stats.ttest_rel(a, b).confidence_interval()))


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.005, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]
