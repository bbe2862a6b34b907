"""Take the peak memory of `fit` and `predict` on many synthetic 12-megapixel JPEGs.

    python tools/benchmarks/bench_photos_memory.py [--count 5000] [--combination residual-photos]

The pictures take about a megabyte each, in a temporary folder. The combination `stand-in` puts
a cheap encoder in the real one's place, which shows what the reading alone costs.
"""

import argparse
import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import AEZOO, timed

CLASSES, SCENES, STEPS = 4, 8, 32
REGISTRY = """
plugins = ["averaging.py"]
[combinations.stand-in]
encoder = "averaging"
classifier = "code-mixture"
"""
PLUGIN = """
from dataclasses import dataclass
from flax import nnx
import aezoo

class Averages(nnx.Module):
    def encode(self, x):
        return x.reshape(len(x), 16, 14, 16, 14, 3).mean(axis=(2, 4)).reshape(len(x), -1)

@dataclass(frozen=True)
class Averaging:
    model, pretrained, reads_in_batches = Averages, True, True
    picture_size = aezoo.PictureSize(224)

    def build(self, spec, rngs):
        return Averages()

    def fit(self, data, ctx):
        return Averages()

@aezoo.hookimpl
def aezoo_recipes():
    return {"averaging": Averaging}
"""


def scene(seed: int) -> bytes:
    """Smooth colours under grain, as a 4000 by 3000 JPEG."""
    rng = np.random.default_rng(seed)
    colours = Image.fromarray(rng.integers(60, 170, (9, 12, 3), dtype=np.uint8))
    grain = rng.integers(0, 32, (3000, 4000, 1), dtype=np.uint8)
    content = io.BytesIO()
    Image.fromarray(np.asarray(colours.resize((4000, 3000))) + grain).save(
        content, "JPEG", quality=50
    )
    return content.getvalue()


def variant(jpeg: bytes, number: int) -> bytes:
    """With another contrast and saturation, by the first entry of each quantisation table."""
    content, start = bytearray(jpeg), 0
    for step in divmod(number, STEPS):
        start = content.index(b"\xff\xdb", start) + 5
        content[start] = 8 + step
    return bytes(content)


def write_photographs(folder: Path, count: int) -> None:
    scenes = [scene(seed) for seed in range(SCENES)]
    for number in range(count):
        path = folder / f"class{number % CLASSES}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(variant(scenes[number % SCENES], number // SCENES))


def measure(folder: Path, *arguments: str) -> None:
    timing = timed(*AEZOO, *arguments, folder=folder, cold=False)
    peak = timing.megabytes * 2**20 / 1e9
    print(f"{arguments[0]}: peak {peak:.2f} GB, {timing.seconds:.0f} s, {timing.cpu:.0f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--combination", default="residual-photos")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "registry.toml").write_text(REGISTRY)
        (folder / "averaging.py").write_text(PLUGIN)
        write_photographs(folder / "photos", options.count)
        measure(folder, "fit", "photos", "--combination", options.combination, "-o", "m.aezoo")
        measure(folder, "predict", "m.aezoo", "photos", "-o", "answers.csv")


if __name__ == "__main__":
    main()
