"""Check the DINOv2 network against transformers, and time the two side by side.

    python tools/release/photo_encoder.py [--size base] [--pictures N] [--only check|time]

It needs torch and transformers beside aezoo. The check covers the real weights at several sizes of
picture, and a small random network with the giant one's SwiGLU. It fails if any value of any token
differs by over 1e-4 in float32. It also runs both in float64, to tell a fault from rounding.
Both libraries are timed in float32 on all cores, and transformers at its better batch size.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import torch
import transformers

import aezoo
from aezoo_plugins.dinov2 import Dinov2
from aezoo_plugins.dinov2.checkpoints import RELEASES

TOLERANCE = 1e-4
CHECK_HEADING = (
    "| Largest difference | Class token | Any token | Both in float64 "
    "| aezoo, from their float64 | transformers, from their float64 |\n"
)
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def ours(recipe: Dinov2, shape: tuple[int, ...]):
    context = SimpleNamespace(spec=aezoo.Spec(shape, shape, bounded=True))
    return recipe.opened(None).fit(None, context)


def theirs(model, pictures: np.ndarray, batch: int = 1) -> np.ndarray:
    x = torch.from_numpy((pictures - MEAN) / DEVIATION).permute(0, 3, 1, 2)
    with torch.inference_mode():
        return torch.cat([model(part).last_hidden_state for part in x.split(batch)]).numpy()


def some_pictures(count: int, height: int, width: int) -> np.ndarray:
    """Smooth patterns with a little noise."""
    rng = np.random.default_rng(0)
    coarse = torch.from_numpy(rng.random((count, 3, 9, 9), np.float32))
    smooth = torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear")
    noise = rng.random((count, height, width, 3), np.float32)
    return 0.9 * smooth.permute(0, 2, 3, 1).numpy() + 0.1 * noise


def largest_error(name: str, recipe: Dinov2, model, height: int, width: int) -> float:
    """Between the two libraries' last tokens, in float32."""
    [picture] = some_pictures(1, height, width)
    network = ours(recipe, picture.shape).network

    def tokens(x: np.ndarray) -> np.ndarray:
        return np.asarray(network.normalised(network.hidden_states(x)[-1]))

    own, [other] = tokens(picture), theirs(model, picture[None])
    [exact] = theirs(deepcopy(model).double(), picture[None].astype(float))
    with jax.enable_x64():
        own_exact = tokens(picture.astype(float))
    gaps = own[0] - other[0], own - other, own_exact - exact, own - exact, other - exact
    errors = [np.abs(gap).max() for gap in gaps]
    print(f"| {name}, {height} x {width} |", *(f"{error:.1e} |" for error in errors), flush=True)
    return float(errors[1])


def gated_error() -> float:
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3}
    model = transformers.Dinov2Model(transformers.Dinov2Config(use_swiglu_ffn=True, **sizes)).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return largest_error("SwiGLU", Dinov2(weights=Path(folder)), model, 70, 266)


def milliseconds(call: Callable[[np.ndarray], object], pictures: np.ndarray) -> np.ndarray:
    """Wall and CPU time a picture, the best of three, once warm."""
    call(pictures[:2])
    taken = []
    for _ in range(3):
        started = np.array([time.perf_counter(), time.process_time()])
        call(pictures)
        taken.append(np.array([time.perf_counter(), time.process_time()]) - started)
    return 1000 * np.min(taken, axis=0) / len(pictures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", choices=RELEASES, default="small")
    parser.add_argument("--pictures", type=int, default=16, help="at 224; a quarter at 448")
    parser.add_argument("--only", choices=["check", "time"])
    arguments = parser.parse_args()
    recipe, repository = Dinov2(arguments.size).opened(None), RELEASES[arguments.size].repository
    model = transformers.Dinov2Model.from_pretrained(repository, revision=recipe.revision).eval()

    errors = []
    if arguments.only != "time":
        print(CHECK_HEADING + "|---" * 6)
        sizes = (224, 224), (448, 448), (126, 588)
        errors = [largest_error(repository, recipe, model, *size) for size in sizes]
        errors.append(gated_error())
    if arguments.only != "check":
        print("| Side | aezoo, ms | transformers, ms | Ratio | Ratio of CPU time |\n" + "|---" * 5)
        for side, count in ((224, arguments.pictures), (448, max(arguments.pictures // 4, 2))):
            pictures = some_pictures(count, side, side)
            own = milliseconds(partial(aezoo.apply, ours(recipe, (side, side, 3)).encode), pictures)
            calls = (partial(theirs, model, batch=batch) for batch in (1, 8))
            other = np.min([milliseconds(call, pictures) for call in calls], axis=0)
            wall, cpu = other / own
            print(
                f"| {side} | {own[0]:.0f} | {other[0]:.0f} | {wall:.2f} | {cpu:.2f} |", flush=True
            )
    if max(errors, default=0) > TOLERANCE:
        sys.exit(f"In float32, the outputs differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
