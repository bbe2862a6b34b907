"""The options that XLA compiles with. Each kind of device ignores the others'."""

import os

_GPU_OPTIONS: dict[str, bool | int] = {
    # Small models spend far longer choosing kernels than the best ones would save. The choice goes
    # by timings, too, so that one seed could give two results.
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_deterministic_ops": True,
}
# Left to itself, XLA uses only half of each AVX-512 register.
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


def compiler_options() -> dict[str, bool | int]:
    """For `jax.jit`. What the user has set in XLA_FLAGS is left to stand."""
    return _unless_set(_GPU_OPTIONS | _CPU_OPTIONS)


def xla_flags() -> str:
    """XLA_FLAGS for a process of our own, where they also reach a plugin's own compilations."""
    ours = (f"--{name}={value}".lower() for name, value in _unless_set(_GPU_OPTIONS).items())
    return " ".join([*ours, os.environ.get("XLA_FLAGS", "")]).strip()


def _unless_set(options: dict[str, bool | int]) -> dict[str, bool | int]:
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if f"--{name}" not in flags}
