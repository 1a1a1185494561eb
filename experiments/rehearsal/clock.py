"""Run one command, and write down the CPU time and peak memory of each of its stages (Linux).

Usage: ``python -m experiments.rehearsal.clock OUT.json STAGES PACKAGE VERB ...``, where
``STAGES`` is JSON that maps functions, as ``module:name``, to stages.
"""

import functools
import inspect
import json
import pkgutil
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


@dataclass
class Cost:
    """CPU seconds, those of them outside the main thread, and the peak memory in GB."""

    seconds: float = 0.0
    threaded: float = 0.0
    peak: float = 0.0


class Clock:
    """Charges every moment to the innermost stage that is running."""

    def __init__(self, outermost: str) -> None:
        self.costs: dict[str, Cost] = defaultdict(Cost)
        self._running, self._process, self._thread = [outermost], 0.0, 0.0

    def charge(self) -> None:
        """Add all since the last call to the running stage."""
        cost, process, thread = (
            self.costs[self._running[-1]],
            time.process_time(),
            time.thread_time(),
        )
        cost.seconds += process - self._process
        cost.threaded += max(0, process - self._process - (thread - self._thread))
        self._process, self._thread = process, thread
        status = Path("/proc/self/status").read_text()
        cost.peak = max(cost.peak, int(status.partition("VmHWM:")[2].split()[0]) / 1e6)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak

    def watch(self, function: str, stage: str) -> None:
        """Replace ``function`` by one whose time counts as ``stage``."""
        module, _, path = function.partition(":")
        parent, _, name = path.rpartition(".")
        owner = pkgutil.resolve_name(f"{module}:{parent}")
        found = inspect.getattr_static(owner, name)
        if isinstance(found, classmethod | staticmethod):
            setattr(owner, name, type(found)(self._timed(found.__func__, stage)))
        else:
            setattr(owner, name, self._timed(getattr(owner, name), stage))

    def _timed(self, function: Callable[..., Any], stage: str) -> Callable[..., Any]:
        @functools.wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            if threading.current_thread() is not threading.main_thread():
                return function(*args, **kwargs)
            self.charge()
            self._running.append(stage)
            try:
                return function(*args, **kwargs)
            finally:
                self.charge()
                self._running.pop()

        return timed


def main(out: str, stages: str, package: str, verb: str, *arguments: str) -> int:
    """Return the command's exit status."""
    watched = json.loads(stages)
    clock = Clock(f"rest of {verb}" if watched else verb)
    for function, stage in watched.items():
        clock.watch(function, stage)
    status = pkgutil.resolve_name(f"neurolingua.{package}.cli:main")([verb, *arguments])
    clock.charge()
    Path(out).write_text(json.dumps({name: asdict(cost) for name, cost in clock.costs.items()}))
    return int(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
