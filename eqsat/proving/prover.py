"""Gives each rule a verdict. A proof changes how ops are built, so it has a process of its own."""

from __future__ import annotations

import gc
import os
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from types import ModuleType
from typing import Literal

from eqsat.rewrite.rule import Rule
from eqsat.support.errors import Error, import_extra
from eqsat.support.plugins import describe_exception
from eqsat.support.threads import default_threads

RANK, TIME_LIMIT = 4, 300.0


@dataclass(frozen=True)
class Proof:
    name: str
    set: str
    verdict: Literal["proved", "refuted", "unknown"] = "unknown"
    scope: str = ""
    """Exactly what was proved; or what went wrong; or why neither is known."""
    script: str | None = None
    """For a refuted rule, a program that shows the counterexample. It has been run."""


Attempt = Callable[[], Iterator[Proof]]
"""Gives what is known so far after each stage. The last is the verdict."""


def can_prove() -> bool:
    """Whether Z3 is installed."""
    return find_spec("z3") is not None


def prove_rule(rule: Rule, *, rank: int = RANK, time_limit: float = TIME_LIMIT) -> Proof:
    """Prove it for all sizes, with up to `rank` axes in each tensor and loops in each op."""
    [proof] = prove_rules([rule], rank=rank, time_limit=time_limit)
    return proof


def prove_rules(
    rules: Sequence[Rule], *, rank: int = RANK, time_limit: float = TIME_LIMIT, samples: int = 40
) -> Iterator[Proof]:
    """On every core, in order. Each has `time_limit` seconds, and is first tried on `samples`."""
    if not isinstance(rank, int) or rank < 0:
        raise Error(f"the rank must be at least 0, not {rank}")
    stages = _loaded("verdicts").stages
    attempts = [(Proof(r.name, r.set), partial(stages, r, rank, samples)) for r in rules]
    return _in_parallel(attempts, time_limit)


def prove_sizes(*, time_limit: float = TIME_LIMIT) -> Iterator[Proof]:
    """The steps of the size simplifier, and what else the proofs of rules take on trust."""
    return _in_parallel(_loaded("lemmas").attempts(), time_limit)


def _loaded(module: str) -> ModuleType:
    import_extra("z3", "prove")
    return import_module(f"eqsat.proving.{module}")


class _Worker:
    def __init__(self, proof: Proof, attempt: Attempt, time_limit: float) -> None:
        self.proof, self.time_limit, self.deadline = (
            proof,
            time_limit,
            time.monotonic() + time_limit,
        )
        self.pipe, theirs = Pipe(duplex=False)
        # A rule may be a closure, which no other kind of process could get. The child needs none
        # of the threads that JAX and Python warn of, and its time is limited.
        with warnings.catch_warnings(action="ignore"):
            self.pid = os.fork()
        if not self.pid:
            self._work(attempt, theirs)
        theirs.close()

    def _work(self, attempt: Attempt, pipe: Connection) -> None:
        try:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            # It must end even if its parent is killed.
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(int(min(2 * self.time_limit + 60, 1e8)))
            gc.set_threshold(100_000, 20, 100)  # Nearly all that lasts is in caches.
            os.dup2(2, 1)  # What a rule prints is no part of the report.
            for proof in attempt():
                pipe.send(proof)
            pipe.send(None)
        except BaseException as error:
            pipe.send(f"the prover failed on it: {describe_exception(error)}")
        finally:
            os._exit(0)

    def is_done(self) -> bool:
        """Take in what it has sent. One that is cut short keeps the scope that it had reached."""
        ending: Proof | str | None = self.proof
        try:
            while isinstance(ending, Proof) and self.pipe.poll():
                if isinstance(ending := self.pipe.recv(), Proof):
                    self.proof = ending
        except EOFError:
            ending = "its process died: it crashed, or ran out of memory"
        if isinstance(ending, Proof) and time.monotonic() > self.deadline:
            ending = f"it takes over {self.time_limit:g} s"
        if isinstance(ending, str) and self.proof.verdict == "unknown":
            self.proof = replace(
                self.proof, scope="; ".join(filter(None, [ending, self.proof.scope]))
            )
        return not isinstance(ending, Proof)

    def end(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self.pipe.close()


def _in_parallel(attempts: Sequence[tuple[Proof, Attempt]], time_limit: float) -> Iterator[Proof]:
    if not time_limit > 0:
        raise Error(f"the time limit must be above 0, not {time_limit}")
    waiting = list(enumerate(attempts))
    running: dict[int, _Worker] = {}
    done: dict[int, Proof] = {}
    try:
        for wanted in range(len(attempts)):
            while wanted not in done:
                while waiting and len(running) < default_threads():
                    k, (proof, attempt) = waiting.pop(0)
                    running[k] = _Worker(proof, attempt, time_limit)
                wait([worker.pipe for worker in running.values()], timeout=0.2)
                for k in [k for k, worker in running.items() if worker.is_done()]:
                    done[k] = running[k].proof
                    running.pop(k).end()
            yield done.pop(wanted)
    finally:
        for worker in running.values():
            worker.end()
