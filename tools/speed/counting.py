"""Run an aezoo command, and count what would be slow on a GPU. Usage: counting.py ARGUMENT...

A *compilation* is one program that XLA builds. A *launch* is one call of such a program. A
*synchronisation* is the first read of an array by the host after a launch, where it must wait for
the device. JAX reports only the first, so this listens in on its private parts for the others.
"""

import atexit
import json
import runpy
import sys
import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import array, pjit
from jax._src.interpreters import pxla

COUNTS = {kind: Counter[str]() for kind in ("compilations", "launches", "synchronisations")}
state = threading.local()


def count(kind: str) -> None:
    """By the line of aezoo that caused it."""
    frame: Any = sys._getframe()
    while frame.f_back and not frame.f_globals["__name__"].startswith("aezoo"):
        frame = frame.f_back
    COUNTS[kind][f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{frame.f_lineno}"] += 1


def on_duration(event: str, seconds: float, **details: Any) -> None:
    if event == "/jax/core/compile/backend_compile_duration":
        count("compilations")


def launching(launch: Callable[..., Any]) -> Callable[..., Any]:
    def counted(*arguments: Any) -> Any:
        count("launches")
        state.busy = True
        return launch(*arguments)

    return counted


def reading(read: Callable[..., Any]) -> Callable[..., Any]:
    def counted(*arguments: Any, **keywords: Any) -> Any:
        if getattr(state, "busy", False) and arguments and type(arguments[0]) is array.ArrayImpl:
            count("synchronisations")
            state.busy = False
        return read(*arguments, **keywords)

    return counted


jax.config.update("jax_enable_compilation_cache", False)
jax.monitoring.register_event_duration_secs_listener(on_duration)
pjit._get_fastpath_data = lambda *arguments: None  # or later launches would bypass Python
pxla.ExecuteReplicated.__call__ = launching(pxla.ExecuteReplicated.__call__)
array.ArrayImpl._value = property(reading(array.ArrayImpl._value.fget))
# On a CPU, NumPy reads an array's memory without asking JAX.
np.asarray, np.array = reading(np.asarray), reading(np.array)
atexit.register(lambda: print(json.dumps(COUNTS)))
runpy.run_module("aezoo", run_name="__main__")
