"""Check the DINOv2 network against transformers, and time the two side by side.

    python tools/photo_encoder.py [--size base] [--pictures N] [--only check|time]

It needs torch and transformers beside aezoo. The check covers the real weights at several sizes of
picture, and a small random network with the giant one's SwiGLU. It fails if the class token is
off by over 1e-4, or any token by over 1e-4 of the largest value. Rounding alone moves the worst
patch value of transformers' own by 1e-4, between float32 and float64.
Both libraries are timed in float32 on all cores, and transformers at its better batch size.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import transformers

import aezoo
from aezoo_plugins.dinov2.checkpoints import RELEASES
from aezoo_plugins.dinov2.recipes import Dinov2

TOLERANCE = 1e-4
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
    [picture] = some_pictures(1, height, width)
    network = ours(recipe, picture.shape).network
    tokens = network.normalised(network.hidden_states(picture)[-1])
    [expected] = theirs(model, picture[None])
    errors, largest = np.abs(tokens - expected), np.abs(expected).max()
    print(
        f"{name} at {height} x {width}: the class token differs by at most {errors[0].max():.1e}, "
        f"and any token by {errors.max():.1e}, among values of up to {largest:.0f}",
        flush=True,
    )
    return float(max(errors[0].max(), errors.max() / largest))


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

    if arguments.only != "time":
        sizes = (224, 224), (448, 448), (126, 588)
        errors = [largest_error(repository, recipe, model, *size) for size in sizes]
        if max(*errors, gated_error()) > TOLERANCE:
            sys.exit(f"The outputs differ by more than {TOLERANCE}.")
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


if __name__ == "__main__":
    main()
