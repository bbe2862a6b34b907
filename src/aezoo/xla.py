"""How XLA is set up: for our compilations, for a process that is our own, and after a fork."""

import os
import sys
import threading

from aezoo.errors import AezooError

_GPU_OPTIONS: dict[str, bool | int] = {
    # Small models spend far longer choosing kernels than the best ones would save. The choice goes
    # by timings, too, so that one seed could give two results.
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_deterministic_ops": True,
}
# Left to itself, XLA uses only half of each AVX-512 register.
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}

_own_process, _lost_threads = threading.Event(), threading.Event()


def compiler_options() -> dict[str, bool | int]:
    """For `jax.jit`. Each kind of device ignores the others', and the user's XLA_FLAGS stand."""
    return _unless_set(_GPU_OPTIONS | _CPU_OPTIONS)


def take_over_process() -> None:
    """In a process of our own, set XLA_FLAGS, which reach a plugin's own compilations too."""
    ours = (f"--{name}={value}".lower() for name, value in _unless_set(_GPU_OPTIONS).items())
    os.environ["XLA_FLAGS"] = " ".join([*ours, os.environ.get("XLA_FLAGS", "")]).strip()
    _own_process.set()


def spare_gpu() -> None:
    """In a process of our own, leave any GPU unstarted, unless the user has named the platforms."""
    if _own_process.is_set() and not os.environ.get("JAX_PLATFORMS"):
        import jax

        jax.config.update("jax_platforms", "cpu")


def watch_forks() -> None:
    """A fork copies no thread of JAX or Orbax, so a child would wait for those for ever."""
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=_after_fork)


def refuse_if_forked() -> None:
    """Raise if this process was forked from one in which JAX had started."""
    if _lost_threads.is_set():
        raise AezooError(
            "this process was forked after JAX had started, and JAX would hang in it. Spawn "
            'processes instead, as with multiprocessing.get_context("spawn"), or fork before any '
            "model is fitted or loaded."
        )


def _after_fork() -> None:
    # Each public way to ask JAX whether it has started would start it.
    if getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None):
        _lost_threads.set()
        sys.modules["jax"].monitoring.register_scalar_listener(_refuse_compiling)


def _refuse_compiling(event: str, value: float, **details: object) -> None:
    """This catches a model's own JAX calls, which may come before any of ours."""
    if event == "/jax/core/compile/backend_compile_duration":
        refuse_if_forked()


def _unless_set(options: dict[str, bool | int]) -> dict[str, bool | int]:
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if f"--{name}" not in flags}
