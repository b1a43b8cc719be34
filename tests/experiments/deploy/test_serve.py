import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from experiments.deploy import server as serving
from experiments.deploy.wire import pack, read_request
from octap import OctapError, Policy

ROOT = Path(__file__).parents[3]
HOST, TOKEN, TIMEOUT = "127.0.0.1", "open sesame", 120
EXACT = ["port=0", "device=cpu", "precision=float32"]
IMAGE = np.zeros((112, 112, 3), np.uint8)

OPENPI_CLIENT = """
import json, sys
import numpy as np
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy

given = json.load(sys.stdin)
client = WebsocketClientPolicy(given["host"], given["port"], api_key=given["key"])
request = {
    "observation/images/front": np.array(given["image"], np.uint8),
    "observation/state": np.array(given["state"]),
    "prompt": given["prompt"],
    "seed": np.int64(5),
}
try:
    client.infer({"prompt": "lift it"})
except RuntimeError as error:
    refusal = str(error)
broker = ActionChunkBroker(client, client.get_server_metadata()["action_horizon"])
steps = [broker.infer(request)["actions"].tolist() for _ in range(8)]
print(json.dumps([client.infer(request)["actions"].tolist(), steps, refusal]))
"""


@pytest.fixture(scope="module")
def run(octap, tiny, dataset, tmp_path_factory):
    """Trained on data whose second action value is always 0.3."""
    home = tmp_path_factory.mktemp("served")
    data = shutil.copytree(dataset, home / "data")
    for file in data.glob("data/*/*.parquet"):
        table = pq.read_table(file)
        actions, field = np.array(table["action"].to_pylist()), table.field("action")
        actions[:, 1] = 0.3
        column = pa.array(actions.tolist(), field.type)
        pq.write_table(table.set_column(table.column_names.index("action"), field, column), file)
    octap("train", *tiny, f"data.root={data}", "train.updates=2", f"out={home / 'run'}")
    return home / "run"


@pytest.fixture(scope="module")
def policy(run):
    return Policy.load(run / "policy", "cpu", "float32")


@pytest.fixture(scope="module")
def server(run):
    """The real command, with a token. Whatever the tests did to it, it must end cleanly."""
    options = [f"run={run}", *EXACT, "max_batch=3", "max_message_mb=0.2"]
    with subprocess.Popen(
        [sys.executable, "-m", "octap", "serve", *options],
        env=os.environ | {"OCTAP_TOKEN": TOKEN},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            said = ""
            while not (found := re.search(rf"Serving on ws://{HOST}:(\d+)", said)):
                said += (line := process.stderr.readline())
                assert line, said
            yield SimpleNamespace(port=int(found[1]), process=process)
            process.send_signal(signal.SIGINT)
            said += process.communicate(timeout=TIMEOUT)[1]
            assert process.returncode == 0
            assert "Traceback" not in said and TOKEN not in said, said
        finally:
            process.kill()


@pytest.fixture
def visit(octap, monkeypatch):
    """Serves in this process until `client(port)` returns, and then presses Ctrl-C."""
    monkeypatch.delenv("OCTAP_TOKEN", raising=False)

    def serve(client, *options):
        def begin(message):
            visits.append(pool.submit(client, int(message.rpartition(":")[2])))
            visits[0].add_done_callback(lambda _: os.kill(os.getpid(), signal.SIGINT))

        visits = []
        monkeypatch.setattr(serving, "say", begin)
        with ThreadPoolExecutor(1) as pool:
            octap("serve", *EXACT, *options)
        return visits[0].result()

    return serve


@contextmanager
def client(port, token=TOKEN, **options):
    headers = {"Authorization": f"Api-Key {token}"} if token else None
    options |= {"additional_headers": headers, "proxy": None, "open_timeout": TIMEOUT}
    with connect(f"ws://{HOST}:{port}", **options) as connection:
        connection.metadata = msgpack.unpackb(connection.recv(TIMEOUT))
        yield connection


@contextmanager
def paused(server):
    """What is sent meanwhile reaches the server at one moment."""
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def receive(connection):
    frame = connection.recv(TIMEOUT)
    if isinstance(frame, str):
        return frame
    reply = msgpack.unpackb(frame)
    array = reply["actions"]
    return reply | {"actions": np.ndarray(array[b"shape"], array[b"dtype"], array[b"data"])}


def ask(connection, request):
    connection.send(pack(request) if isinstance(request, dict) else request)
    return receive(connection)


def test_a_client_gets_the_actions_of_a_direct_call(server, policy, observation):
    with client(server.port) as connection:
        assert connection.metadata["action_horizon"] == 8
        assert connection.metadata["embodiment"]["cameras"] == ["front"]
        actions = ask(connection, observation | {"seed": 5})["actions"]
        np.testing.assert_allclose(actions, policy.act(observation, 5), atol=1e-6)
        first, second = (ask(connection, observation)["actions"] for _ in range(2))
        assert not np.array_equal(first, second)  # without a seed, it samples


def test_a_state_in_other_units_is_pointed_out(server, observation):
    with client(server.port) as connection:
        for state, strange in (([-0.1, 0, 0.15, 1], []), ([-0.1, 0, 150, 1], [2])):
            assert ask(connection, observation | {"state": state})["out_of_range"] == strange


def test_a_constant_action_column_comes_back_as_it_was(server, observation):
    with client(server.port) as connection:
        actions = ask(connection, observation)["actions"]
    assert (actions[:, 1] == np.float32(0.3)).all() and actions[:, 0].std() > 0


@pytest.mark.parametrize(
    ("key", "camera", "state", "text"),
    [
        ("observation/images/front", "front", "observation/state", "prompt"),
        ("observation/front", "front", "state", "prompt"),
        ("observation.images.front", "front", "observation.state", "task"),
        ("observation.image", "image", "observation.state", "task"),
        ("front", "front", "state", "instruction"),
    ],
)
def test_flat_keys_read_like_nested_ones(key, camera, state, text):
    read, seed = read_request(pack({key: IMAGE + 7, state: [1, 2], text: "lève la tasse"}))
    np.testing.assert_array_equal(read["images"][camera], IMAGE + 7)
    assert (read["state"], read["instruction"], seed) == ([1, 2], "lève la tasse", None)


def test_waiting_clients_are_batched_and_each_gets_its_own_answer(server, policy, observation):
    rng, texts = np.random.default_rng(0), ["lift the ball", "put the green cylinder in the bowl"]
    requests = [
        {
            "images": {"front": rng.integers(0, 256, IMAGE.shape, np.uint8)},
            "state": observation["state"] + rng.normal(0, 0.02, 4),
            "instruction": texts[seed % 2],
            "seed": seed,
        }
        for seed in range(5)
    ]
    with ExitStack() as stack:
        connections = [stack.enter_context(client(server.port)) for _ in requests]
        with paused(server):
            for connection, request in zip(connections, requests, strict=True):
                connection.send(pack(request))
        replies = list(map(receive, connections))
    assert max(reply["server_timing"]["batch"] for reply in replies) == 3  # max_batch
    for request, reply in zip(requests, replies, strict=True):
        expected = policy.act(request, request["seed"])
        np.testing.assert_allclose(reply["actions"], expected, atol=1e-4)


def array(**fields):
    whole = {"__ndarray__": True, "data": bytes(16), "dtype": "<f4", "shape": [4]} | fields
    return {key.encode(): value for key, value in whole.items() if value is not None}


BAD = {
    "text frame": ('{"prompt": "lift it"}', "binary frame"),
    "junk": (b"\xc1 junk", "not valid msgpack"),
    "nothing": (b"", "not valid msgpack"),
    "cut short": (pack({"front": IMAGE})[:-100], "not valid msgpack"),
    "a list": (msgpack.packb([1, 2]), "must be a map"),
    "no instruction": ({"instruction": None}, "'prompt'"),
    "blank instruction": ({"instruction": " "}, "must be text"),
    "long instruction": ({"instruction": "lift " * 500}, "2000 characters"),
    "no state": ({"state": None}, "state must be 4 finite numbers"),
    "short state": ({"state": np.zeros(3)}, "4 finite numbers, not 3"),
    "batched state": ({"state": np.zeros((1, 4))}, "one row"),
    "NaN": ({"state": np.array([0, np.nan, 0, 0])}, "NaN"),
    "other units": ({"state": np.full(4, 1e4)}, "the dataset's units"),
    "no images": ({"images": None}, "'front'"),
    "another camera": ({"images": {"wrist": IMAGE}}, "'front'"),
    "channels first": ({"images": {"front": IMAGE.T}}, "shape (112, 112, 3)"),
    "float image": ({"images": {"front": IMAGE.astype("f2")}}, "uint8"),
    "objects": ({"state": array(dtype="|O")}, "must hold numbers"),
    "mistyped dtype": ({"state": array(dtype="(4,f4")}, "an array"),
    "too few bytes": ({"state": array(shape=[5])}, "an array"),
    "no shape": ({"state": array(shape=None)}, "an array"),
    "negative seed": ({"seed": -1}, "'seed'"),
}


@pytest.mark.parametrize(("request_", "message"), BAD.values(), ids=BAD)
def test_a_bad_request_is_told_why_while_others_are_served(
    server, policy, observation, request_, message
):
    good = observation | {"seed": 1}
    if isinstance(request_, dict):
        request_ = pack({k: v for k, v in (good | request_).items() if v is not None})
    with client(server.port) as mistaken, client(server.port) as other:
        with paused(server):
            mistaken.send(request_)
            other.send(pack(good))
        error = receive(mistaken)
        assert message in error and "\n" not in error and "inference failed" not in error
        for reply in (receive(other), ask(mistaken, good)):
            np.testing.assert_allclose(reply["actions"], policy.act(observation, 1), atol=1e-6)


def many(item, count=1000):
    return b"\xdc" + count.to_bytes(2) + item * count


COSTLY = {
    "one long list": (lambda: b"\xdd" + (3 * 10**6).to_bytes(4) + b"\x80" * 3 * 10**6, "too large"),
    "empty maps": (lambda: many(many(many(b"\x80")), 3), "20,000 values"),
    "empty lists": (lambda: many(many(many(b"\x90")), 3), "20,000 values"),
    "one key again": (lambda: many(many(b"\x8f" + b"\xa0\xc0" * 15), 90), "20,000 values"),
    "open lists": (lambda: (b"\xdc\x04\x00" + b"\xc0" * 1023) * 3000, "not valid msgpack"),
    "extensions": (lambda: many(many(b"\xc7\x00\x01")), "extension"),
    "timestamps": (lambda: many(many(b"\xd6\xff" + bytes(4))), "max_ext_len"),
    "long dtype": (lambda: msgpack.packb(array(dtype="f4," * 10**6)), "short name"),
    "long shape": (lambda: pack(array(shape=np.ones(3 * 10**6, "u1"))), "must be a list"),
}


@pytest.mark.parametrize(("build", "message"), COSTLY.values(), ids=COSTLY)
def test_a_request_of_many_small_things_is_refused_in_little_memory(build, message):
    frame = build()
    tracemalloc.start()
    try:
        with pytest.raises(OctapError, match=message):
            read_request(frame)
        assert tracemalloc.get_traced_memory()[1] < 15e6
    finally:
        tracemalloc.stop()


def test_a_list_of_texts_never_becomes_an_array():
    observation, _ = read_request(pack({"front": ["long" * 1000, *"abc"], "prompt": "lift it"}))
    assert observation["images"]["front"] is None


@pytest.mark.parametrize("sent", ["no handshake", "half a request", "a whole request"])
def test_a_client_that_leaves_harms_nobody(server, policy, observation, sent):
    request = pack(observation | {"seed": 2})
    with client(server.port) as leaving, client(server.port) as other:
        with paused(server):
            if sent == "no handshake":
                socket.create_connection((HOST, server.port)).close()
            elif sent == "half a request":
                header = b"\x82\xfe" + len(request).to_bytes(2) + bytes(4)
                leaving.socket.sendall(header + request[:1000])
            else:
                leaving.send(request)
            leaving.socket.shutdown(socket.SHUT_RDWR)
            other.send(request)
        for reply in (receive(other), ask(other, request)):
            np.testing.assert_allclose(reply["actions"], policy.act(observation, 2), atol=1e-4)


def test_a_message_over_the_limit_closes_only_its_connection(server, observation):
    with client(server.port) as large, client(server.port) as other:
        assert "actions" in ask(large, observation | {"note": bytes(150_000)})
        with pytest.raises(ConnectionClosedError, match=r"too big.*200000 bytes"):
            ask(large, observation | {"note": bytes(170_000)})
        assert "actions" in ask(other, observation)


@pytest.mark.parametrize("token", [None, "open", TOKEN + "!"])
def test_a_wrong_token_is_refused(server, token):
    with pytest.raises(InvalidStatus, match="401"), client(server.port, token):
        pass


def test_a_web_page_is_refused(server):
    page = f"http://{HOST}:{server.port}"
    with pytest.raises(InvalidStatus, match="403"), client(server.port, origin=page):
        pass


def test_the_health_check_needs_no_token(server):
    with closing(HTTPConnection(HOST, server.port, timeout=TIMEOUT)) as connection:
        connection.request("GET", "/healthz")
        assert connection.getresponse().status == 200


def test_the_token_option_is_taken_as_typed(visit, run):
    def enter(port):
        with pytest.raises(InvalidStatus, match="401"), client(port, None):
            pass
        with client(port, "007") as connection:
            return connection.metadata

    assert visit(enter, f"run={run / 'policy'}", "token=007")["backbone"] == "tiny"


def test_a_named_client_gets_the_actions_of_a_direct_call(visit, run, policy, observation):
    def call(port):
        images = {"cam_high": observation["images"]["front"].transpose(2, 0, 1)}
        with client(port, None) as connection:
            return ask(connection, {"images": images, "state": observation["state"], "seed": 5})

    options = ["client=aloha", "cameras=front:cam_high", f"prompt={observation['instruction']}"]
    actions = visit(call, f"run={run}", *options)["actions"]
    np.testing.assert_allclose(actions, policy.act(observation, 5), atol=1e-6)


def test_ctrl_c_says_goodbye_to_clients_and_frees_the_port(visit, run, observation):
    with ExitStack() as stack:

        def stay(port):
            connection = stack.enter_context(client(port, None))  # loopback needs no token
            assert "actions" in ask(connection, observation)
            connection.send(pack(observation))
            return port, connection

        port, connection = visit(stay, f"run={run}")
        list(connection)  # raises unless the connection was closed properly
        assert connection.close_code == 1001
    socket.create_server((HOST, port)).close()


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_other_machines_need_a_token_before_anything_is_bound(refusal, run, monkeypatch, host):
    monkeypatch.delenv("OCTAP_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it bound a port"))
    assert "set a token in OCTAP_TOKEN" in refusal("serve", f"run={run}", f"host={host}")


def test_a_server_that_cannot_start_says_why(refusal, run, tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        assert "in use" in refusal("serve", f"run={run}", f"port={taken.getsockname()[1]}")
    assert "policy.json" in refusal("serve", f"run={tmp_path}", "port=0")
    assert "ASCII" in refusal("serve", f"run={run}", "port=0", "token=clé")


@pytest.mark.outside
@pytest.mark.parametrize("key", [None, TOKEN])
def test_openpis_own_client_gets_the_actions_of_a_direct_call(visit, run, policy, observation, key):
    python = Path(os.environ.get("OCTAP_OPENPI_ENV", ROOT / ".venv-openpi")) / "bin" / "python"
    assert python.exists(), "run tests/support/install_openpi.sh first"

    def call(port):
        given = {"host": HOST, "port": port, "key": key, "prompt": observation["instruction"]}
        given |= {"image": observation["images"]["front"].tolist(), "state": observation["state"]}
        return subprocess.check_output(
            [python, "-I", "-c", OPENPI_CLIENT],
            input=json.dumps(given).encode(),
            env=os.environ | {"no_proxy": HOST},
            timeout=TIMEOUT,
        )

    chunk, steps, refusal = json.loads(visit(call, f"run={run}", *[f"token={key}"] * bool(key)))
    for actions in (chunk, steps):
        np.testing.assert_allclose(actions, policy.act(observation, 5), atol=1e-6)
    assert "state must be 4 finite numbers" in refusal
