"""Draw docs/images/defects.jpg: made-up washers, and the heat maps that `defects` gives them.

python tools/figures/photo_picture.py
"""

from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

import aezoo

SIDE, GOOD = 448, 20
TARGET = Path(__file__).resolve().parents[2] / "docs/images/defects.jpg"


def washer(rng: np.random.Generator, defect: str = "") -> Image.Image:
    """Brushed steel on dark felt, in a place and a light of its own."""
    y, x = np.mgrid[:SIDE, :SIDE] - SIDE / 2 - rng.uniform(-12, 12, (2, 1, 1))
    radius, angle = np.hypot(y, x), np.arctan2(y, x)
    grooves = np.interp(radius, np.arange(SIDE), rng.normal(0, 5, SIDE))
    steel = 170 + 35 * np.cos(2 * angle + rng.uniform(0, 6.3)) + grooves
    marks = Image.new("L", (SIDE, SIDE))
    pen = ImageDraw.Draw(marks)
    if defect == "scratched":
        pen.line([(290, 95), (322, 135), (338, 185)], fill=150, width=3)
    elif defect == "stained":
        pen.ellipse((105, 270, 140, 298), fill=110)
    steel *= 1 - gaussian_filter(np.asarray(marks) / 255, 3 if defect == "stained" else 0.7)
    ring = np.clip(np.minimum(185 - radius, radius - 75), 0, 1)
    if defect == "chipped":
        ring *= np.clip(np.hypot(y - 140, x - 135) - 26, 0, 1)
    felt = 50 + gaussian_filter(rng.normal(0, 14, (SIDE, SIDE)), 1)
    grey = ring * steel + (1 - ring) * felt + rng.normal(0, 2, (SIDE, SIDE))
    return Image.fromarray((grey[..., None] * [0.96, 1, 1.05]).clip(0, 255).astype(np.uint8))


def main() -> None:
    rng = np.random.default_rng(0)
    model = aezoo.fit(np.stack([washer(rng) for _ in range(GOOD)]), "defects")
    with TemporaryDirectory() as folder, chdir(folder):
        Path("new").mkdir()
        for name in ("good", "chipped", "scratched", "stained"):
            washer(rng, name).save(f"new/{name}.png")
        model.explain("new").figure().savefig(TARGET, dpi=70, pil_kwargs={"quality": 85})


if __name__ == "__main__":
    main()
