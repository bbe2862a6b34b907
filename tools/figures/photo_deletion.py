"""Measure whether the heat maps of `residual-photos` show the regions that decided.

    python tools/figures/photo_deletion.py DATASET [--pictures N] [--figure FILE]

DATASET has train/ and test/, with a folder for each class. The model learns from five pictures a
class. In each test picture, the hottest fifth is painted over with the picture's mean colour, and
so is a fifth of the same shape in another place. A faithful map loses far more of the margin.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import aezoo

SHOTS, SHARE, SIDE = 5, 0.2, 308


def read(paths: list[Path]) -> np.ndarray:
    return np.stack([Image.open(path).convert("RGB").resize((SIDE, SIDE)) for path in paths])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--pictures", type=int, default=20)
    parser.add_argument("--figure", type=Path, help="where to save the heat maps")
    arguments = parser.parse_args()
    folders = sorted(arguments.dataset.glob("train/*/"))
    train = [path for folder in folders for path in sorted(folder.iterdir())[:SHOTS]]
    model = aezoo.fit((read(train), [path.parent.name for path in train]), "residual-photos")
    test = sorted(arguments.dataset.glob("test/*/*"))
    x = read([test[i] for i in np.linspace(0, len(test) - 1, arguments.pictures, dtype=int)])
    explained = model.explain(x, range(1, len(x) + 1))
    if arguments.figure:
        explained.save(arguments.figure)

    heat = np.stack([explained.full_size(index) for index in range(len(x))])
    hottest = heat > np.quantile(heat, 1 - SHARE, axis=(1, 2), keepdims=True)
    elsewhere = np.roll(hottest, (SIDE // 3, SIDE // 3), axis=(1, 2))
    rivals = np.vectorize(model.classes.index)(explained.classes[:, :2])
    print(f"mean margin: {np.mean(explained.scores[:, :2] @ [1, -1]):.3f}")
    for name, mask in (("the hottest fifth", hottest), ("another fifth", elsewhere)):
        painted = np.where(mask[..., None], x.mean(axis=(1, 2), keepdims=True), x).astype(np.uint8)
        margins = np.take_along_axis(model.class_scores(painted), rivals, axis=1) @ [1, -1]
        print(
            f"without {name}: {margins.mean():.3f}; {np.sum(margins < 0)} of {len(x)} change class"
        )


if __name__ == "__main__":
    main()
