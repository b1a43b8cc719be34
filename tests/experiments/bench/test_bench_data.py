"""The bench's rows for data and simulators. Each checks that its two sides agree."""

import json


def test_the_rows_run_at_a_tiny_size(octap, capsys):
    octap("bench", "only=loader,eval_tabletop,eval_gr1", "quick=true", "device=cpu", "format=json")
    loader, tabletop, gr1 = json.loads(capsys.readouterr().out)
    assert (loader["unit"], tabletop["unit"]) == ("samples/s", "episodes/min")
    assert loader["ratio"] > 0 and tabletop["ratio"] > 0
    assert gr1["ratio"] is None and "eval.python" in gr1["note"]
