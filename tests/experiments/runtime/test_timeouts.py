"""One rank may work for longer than an update is allowed to take."""

import subprocess
import sys

TORCHRUN = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
SCRIPT = """
import time, torch
from datetime import timedelta
from experiments.runtime.distributed import Ranks

ranks = Ranks.here()
with ranks.joined(torch.device("cpu")):
    torch.distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=0.5))
    time.sleep(1.5 * ranks.number)  # one downloads for its own node
    assert ranks.on_main(lambda: time.sleep(1.5) or "found") == "found"
    time.sleep(1.5 * ranks.is_main)
    ranks.wait()
    time.sleep(1.5 * ranks.is_main)
    try:
        ranks.sum(1)
    except RuntimeError:
        print(f"rank {ranks.number} gave up on a hung update", flush=True)
"""


def test_the_others_wait_but_not_within_an_update(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "-m", *TORCHRUN, script], capture_output=True, text=True)
    assert "rank 1 gave up on a hung update" in done.stdout, done.stderr
