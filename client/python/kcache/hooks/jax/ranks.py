"""Has the processes of one executable agree, through JAX's coordination service, to load or to compile it.

XLA divides its tuning among them, so one that loads would leave the others waiting. Executables from two
compiles may also order their collectives differently. So they load only if all have one of the same compile.

Each rank that has an entry writes the name of that compile, and the one that then sees all the names
proposes a decision. A rank that has none, or that has waited too long, proposes to compile. The service takes
only the first proposal, and every rank follows that. So a rank may be late, or run without kcache.
"""

from __future__ import annotations

import collections
import itertools
import os
from typing import Any

from .._sharing import Unshared, digest_of
from . import JAX

# Any other decision is the name of a new compile.
_LOAD = "load"
# This is only for a value that is known to be there.
_READ_MILLISECONDS = 600_000

# A process may compile one program several times.
_rounds: dict[str, itertools.count[int]] = collections.defaultdict(itertools.count)


class Vote:
    # A rank waits for the others this long, or as long as the compile took. If that was in vain, some ranks
    # may never vote, and only the latter is left.
    _patience_seconds = 10.0

    def __init__(self, distributed: Any, module: Any, processes: list[int]) -> None:
        self._client, self._rank, self._ranks = distributed.client, distributed.process_id, len(processes)
        if self._client is None:
            raise Unshared("a program spans processes that have not called jax.distributed.initialize()")
        # In older releases, JAX's own key differs between the ranks.
        program = digest_of(f"{module.operation.get_asm(large_elements_limit=4)} {processes}")
        self._folder = f"kcache/{program}/{next(_rounds[program])}"
        self.compile_name: str | None = None

    def for_compiling(self) -> None:
        if self.compile_name is None:
            self._propose(os.urandom(16).hex())

    def for_loading(self, compile_name: str | None, compile_seconds: float) -> bool:
        """Returns whether all ranks load."""
        if compile_name is None:
            return False
        self._client.key_value_set(f"{self._folder}/votes/{self._rank}", compile_name)
        votes = [vote for _, vote in self._client.key_value_dir_get(f"{self._folder}/votes")]
        if len(votes) == self._ranks:
            return self._propose(_LOAD if set(votes) == {compile_name} else os.urandom(16).hex())
        try:
            return self._follow(int(1000 * max(self._patience_seconds, compile_seconds)) + 1)
        except RuntimeError as error:
            if JAX.is_programs(error):
                raise
        Vote._patience_seconds = 0.0
        return self._propose(os.urandom(16).hex())

    def _propose(self, decision: str) -> bool:
        try:
            self._client.key_value_set(f"{self._folder}/decision", decision)
        except RuntimeError as error:
            if "ALREADY_EXISTS" not in str(error):
                raise
        return self._follow(_READ_MILLISECONDS)

    def _follow(self, milliseconds: int) -> bool:
        decision: str = self._client.blocking_key_value_get(f"{self._folder}/decision", milliseconds)
        self.compile_name = None if decision == _LOAD else decision
        return decision == _LOAD
