"""`octap serve`: answers openpi clients, with one batch of inference for all that are waiting."""

import asyncio
import hmac
import ipaddress
import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import numpy as np
from websockets.asyncio import server as websockets
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from experiments.config.commands import ServeCommand
from experiments.config.options import Job
from experiments.deploy.clients import Client
from experiments.deploy.wire import pack
from experiments.runs.integrity import require_unchanged
from experiments.runs.run import RUN_FILE, Run
from octap.console import say
from octap.errors import OctapError, naming, require
from policy.location import HUB
from policy.policy import Observation, Policy

TOKEN_VARIABLE = "OCTAP_TOKEN"


@dataclass
class Question:
    observation: Observation
    seed: int | None
    out_of_range: list[int]
    reply: asyncio.Future[bytes | str]


class Server:
    def __init__(self, policy: Policy, token: str, command: ServeCommand) -> None:
        self.policy, self.token, self.max_batch = policy, token, command.max_batch
        self.client = Client(policy, command)
        self.questions: asyncio.Queue[Question] = asyncio.Queue()
        self.reported: set[int] = set()

    def admit(self, client: websockets.ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return client.respond(HTTPStatus.OK, "OK\n")
        given = "".join(request.headers.get_all("Authorization")).partition(" ")[2]
        offered, wanted = (text.encode(errors="surrogateescape") for text in (given, self.token))
        if self.token and not hmac.compare_digest(offered, wanted):
            return client.respond(
                HTTPStatus.UNAUTHORIZED, "This server needs its token as api_key.\n"
            )
        return None

    async def converse(self, client: websockets.ServerConnection) -> None:
        """A text frame is an error. The connection stays open after one."""
        policy = self.policy
        with suppress(ConnectionClosed):
            await client.send(pack({
                "backbone": policy.backbone.config.name,
                "embodiment": policy.embodiment.describe(),
                "action_horizon": policy.head.config.horizon,
                "history_ages": list(policy.head.config.ages[:-1]),
            }))  # fmt: skip
            async for frame in client:
                try:
                    question = self._read(frame)
                except Exception as error:
                    await client.send(_explain(error))
                else:
                    self.questions.put_nowait(question)
                    await client.send(await question.reply)

    async def answer_for_ever(self) -> None:
        while True:
            batch = [await self.questions.get()]
            while len(batch) < self.max_batch and not self.questions.empty():
                batch.append(self.questions.get_nowait())
            for question, reply in zip(
                batch, await asyncio.to_thread(self._answer, batch), strict=True
            ):
                question.reply.set_result(reply)

    def _read(self, frame: bytes | str) -> Question:
        observation, seed = self.client.read(frame)
        beyond = self.policy.out_of_range(observation)
        if not self.reported.issuperset(beyond):
            self.reported.update(beyond)
            say(f"State values {beyond} are far outside those of training. Check their units.")
        return Question(observation, seed, beyond, asyncio.Future())

    def _answer(self, batch: list[Question]) -> list[bytes | str]:
        start, rngs = time.perf_counter(), [np.random.default_rng(q.seed) for q in batch]
        try:
            chunks = self.policy.sample_chunks([question.observation for question in batch], rngs)
        except Exception as error:  # whatever one request does, the others are served
            if len(batch) > 1:
                return [reply for question in batch for reply in self._answer([question])]
            return [_explain(error)]
        timing = {"infer_ms": 1000 * (time.perf_counter() - start), "batch": len(batch)}
        return [
            pack({"actions": chunk, "server_timing": timing, "out_of_range": asked.out_of_range})
            for chunk, asked in zip(chunks, batch, strict=True)
        ]


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, OctapError) else f"inference failed: {error!r}"


def serve(job: Job[ServeCommand]) -> None:
    command = job.config
    token = command.token or os.environ.get(TOKEN_VARIABLE, "")
    require(
        token.isascii() and token == token.strip(),
        "the token must be ASCII, with no space at its ends",
    )
    with naming(f"cannot listen on {command.host}:{command.port}", (OSError,)):
        family = socket.AF_INET6 if ":" in command.host else socket.AF_INET
        address = socket.getaddrinfo(command.host, command.port, family)[0][4]
        require(
            token or ipaddress.ip_address(address[0]).is_loopback,
            f"other machines could reach it, so set a token in {TOKEN_VARIABLE}",
        )
        listener = socket.create_server(address, family=family)
    with listener:
        run = Path(command.run)
        folder = run / "policy" if (run / "policy").is_dir() else run
        if (run / RUN_FILE).is_file() and folder != run:
            require_unchanged(folder, Run.read(run))
        policy = Policy.load(
            command.run if command.run.startswith(HUB) else folder,
            command.device,
            command.precision,
        )
        asyncio.run(_listen(policy, token, listener, command))


async def _listen(
    policy: Policy, token: str, listener: socket.socket, command: ServeCommand
) -> None:
    server, stop = Server(policy, token, command), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    options: dict[str, Any] = {
        "process_request": server.admit,
        "origins": [None],  # a web page in the user's browser is no client
        "compression": None,
        "max_size": round(command.max_message_mb * 1e6),
        "max_queue": 1,
        "ping_interval": None,  # a robot's client may be busy for long between two requests
    }
    answering = asyncio.create_task(server.answer_for_ever())
    async with websockets.serve(server.converse, sock=listener, **options):
        host = f"[{command.host}]" if ":" in command.host else command.host
        say(f"Serving on ws://{host}:{listener.getsockname()[1]}")
        await stop.wait()
    answering.cancel()
