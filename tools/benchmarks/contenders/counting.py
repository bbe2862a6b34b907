"""Run an aezoo command, and count what would be slow on a GPU. Usage: counting.py ARGUMENT...

A *compilation* is one program that XLA builds. A *launch* is one call of such a program. A
*synchronisation* is the first read of an array by the host after a launch, where it must wait for
the device. JAX reports none of them by device, so this listens in on its private functions.

A second virtual CPU stands in for the GPU, and only work on it is counted as such.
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
from jax._src import array, compiler, pjit
from jax._src.interpreters import pxla

jax.config.update("jax_num_cpu_devices", 2)
HOST, DEVICE = jax.devices()
jax.config.update("jax_default_device", DEVICE)
KINDS = "compilations", "launches", "synchronisations", "compilations for the host"
COUNTS = {kind: Counter[str]() for kind in KINDS}
state = threading.local()


def count(kind: str) -> None:
    """By the line of aezoo that caused it."""
    frame: Any = sys._getframe()
    while frame.f_back and not frame.f_globals["__name__"].startswith("aezoo"):
        frame = frame.f_back
    COUNTS[kind][f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{frame.f_lineno}"] += 1


def compiling(compile_program: Callable[..., Any]) -> Callable[..., Any]:
    def counted(backend: Any, program: Any, devices: np.ndarray, *arguments: Any) -> Any:
        count("compilations" if DEVICE in devices else "compilations for the host")
        return compile_program(backend, program, devices, *arguments)

    return counted


def launching(launch: Callable[..., Any]) -> Callable[..., Any]:
    def counted(program: Any, *arguments: Any) -> Any:
        if DEVICE in program._local_devices:
            count("launches")
            state.busy = True
        return launch(program, *arguments)

    return counted


def reading(read: Callable[..., Any]) -> Callable[..., Any]:
    def counted(*arguments: Any, **keywords: Any) -> Any:
        is_array = arguments and type(arguments[0]) is array.ArrayImpl
        if getattr(state, "busy", False) and is_array and DEVICE in arguments[0].devices():
            count("synchronisations")
            state.busy = False
        return read(*arguments, **keywords)

    return counted


jax.config.update("jax_enable_compilation_cache", False)
compiler.compile_or_get_cached = compiling(compiler.compile_or_get_cached)
pjit._get_fastpath_data = lambda *arguments: None  # or later launches would bypass Python
pxla.ExecuteReplicated.__call__ = launching(pxla.ExecuteReplicated.__call__)
array.ArrayImpl._value = property(reading(array.ArrayImpl._value.fget))
# On a CPU, NumPy reads an array's memory without asking JAX.
np.asarray, np.array = reading(np.asarray), reading(np.array)
atexit.register(lambda: print(json.dumps(COUNTS)))
runpy.run_module("aezoo", run_name="__main__")
