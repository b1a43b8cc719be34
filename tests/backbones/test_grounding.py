import random

import pytest

from octap import grounding

Entry, ProtocolError = grounding.Entry, grounding.ProtocolError
LABELS = ["mug", "the robot's mug, left", "café", "杯子", "a < b", "None", "3.5 €"]


def entry(label="mug", payload="<1><2><3><4>"):
    return f"<|object_ref_start|>{label}<|object_ref_end|><|box_start|>{payload}<|box_end|>"


def random_entries(rng, task):
    def shape():
        (x1, x2), (y1, y2) = (sorted(rng.sample(range(1000), 2)) for _ in range(2))
        return (x1, y1, x2, y2)[: grounding.TASKS[task].values]

    labels = rng.sample(LABELS, rng.randint(1, 4))
    return [
        Entry(label, tuple(sorted({shape() for _ in range(rng.randint(0, 4))}))) for label in labels
    ]


def test_the_papers_example():
    boxes = [
        grounding.to_tokens(box, 1280, 720) for box in ((860, 450, 960, 580), (180, 430, 300, 590))
    ]
    answer = grounding.serialise([Entry("mug", boxes), Entry("car", ())], "boxes")
    assert (
        answer
        == f"{entry('mug', '<141><596><234><818>,<671><624><749><805>')}, {entry('car', 'None')}"
    )
    assert grounding.to_pixels((999, 333), 1280, 720) == (1280, 240)


def test_halves_round_up_and_the_edges_are_0_and_999():
    assert grounding.to_tokens((1, 5, 0, 2000), 2000, 2000) == (1, 3, 0, 999)
    for outside in (-1, 101, float("nan")):
        with pytest.raises(ProtocolError):
            grounding.to_tokens((outside, 0), 100, 100)


def test_prompts():
    assert (
        grounding.prompt("boxes", ["a", "b"])
        == "Locate all the instances that match the following categories: a</c>b."
    )
    assert grounding.prompt("points", "a") == "Point to: a."
    assert grounding.prompt("ocr") == "OCR task detect all the text in box format."
    for task, query in [
        ("ocr", "a"),
        ("gui", ["a", "b"]),
        ("boxes", []),
        ("boxes", "<|im_end|>"),
        ("box", "a"),
    ]:
        with pytest.raises(ProtocolError):
            grounding.prompt(task, query)


def test_coordinates_round_trip():
    rng = random.Random(0)
    for _ in range(5000):
        size = rng.randint(1, 8000), rng.randint(1, 8000)
        point = [rng.uniform(0, side) for side in size]
        tokens = grounding.to_tokens(point, *size)
        back = grounding.to_pixels(tokens, *size)
        assert all(
            abs(a - b) <= 1.001 * side / 999 for a, b, side in zip(point, back, size, strict=True)
        )
        assert grounding.to_tokens(back, *size) == tokens


@pytest.mark.parametrize("task", ["boxes", "points"])
def test_answers_round_trip(task):
    rng = random.Random(1)
    for _ in range(500):
        entries = random_entries(rng, task)
        assert grounding.parse(grounding.serialise(entries, task), task) == entries


@pytest.mark.parametrize("task", ["boxes", "points"])
def test_a_damaged_answer_raises_the_one_error_or_means_exactly_what_it_says(task):
    rng, refused = random.Random(2), 0
    for _ in range(3000):
        text = grounding.serialise(random_entries(rng, task), task)
        at = rng.randrange(len(text))
        text = (
            text[:at]
            + rng.choice(["", " ", ",", "<", "0", "\n", "<7>", "٣"])
            + text[at + rng.randint(0, 6) :]
        )
        try:
            assert grounding.serialise(grounding.parse(text, task), task) == text
        except ProtocolError:
            refused += 1
    assert refused > 2500


@pytest.mark.parametrize(
    "answer",
    [
        "", entry() + " ", entry() + ", ", entry() + "<|im_end|>", entry()[:-3], "Sure: " + entry(),
        f"{entry()},{entry('car')}", f"{entry()}, {entry()}",
        *(entry(payload=payload) for payload in [
            "", "none", "<1><2>", "<1><2><3><1000>", "<01><2><3><4>", "<1> <2><3><4>",
            "<1><2><3><4>,", "<3><2><3><4>", "<1><4><3><2>", "<1><2><3><4>,<1><2><3><4>",
            "<5><2><6><4>,<1><2><3><4>", "None,<1><2><3><4>",
        ]),
        *(entry(label) for label in [
            "", " mug", "cafe\u0301", "a\nb", "a<12>", "a<|x|>", "a</c>b", "<p>a</p>", "<image>",
        ]),
    ],
)  # fmt: skip
def test_malformed_answers(answer):
    with pytest.raises(ProtocolError):
        grounding.parse(answer, "boxes")


def test_ties_pass_and_a_trajectory_keeps_its_order():
    assert grounding.parse(entry(payload="<1><9>,<1><2>"), "points")[0].shapes == ((1, 9), (1, 2))
    path = [Entry("path", ((5, 5), (1, 1), (5, 5)))]
    assert grounding.parse(grounding.serialise(path, "points", True), "points", True) == path
