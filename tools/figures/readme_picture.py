"""Draw the README's picture from a store: a 2-D code, the classes' models and a denoiser.

aezoo run classic --data mnist
python tools/figures/readme_picture.py aezoo-runs
"""

import argparse
import io
from pathlib import Path

from PIL import Image

from aezoo.files import replacing
from aezoo.ranking import Leaderboard
from aezoo.records import Store
from aezoo.report.canvas import FigureSpec
from aezoo.report.gallery import figure_specs

PICTURE = Path(__file__).resolve().parents[2] / "docs" / "images" / "report.png"


def picture(spec):
    """The spec's first panel, which is that of the best-ranked combination."""
    figure = FigureSpec(spec.kind, "", "", spec.panels[:1]).figure()
    title = f"{spec.title}: {spec.panels[0].title}"
    figure.axes[0].set_title(title, loc="left", size=10, weight="bold", parse_math=False)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=170, bbox_inches="tight", pad_inches=0.12)
    return Image.open(file).convert("RGB")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=PICTURE)
    arguments = parser.parse_args()
    store = Store(arguments.store)
    # Later boards are noisier, so the reconstructions that stay are the denoised ones.
    by_kind = {spec.kind: spec for *_, spec in figure_specs(Leaderboard.of(store))}
    kinds = ("positions", "by-class", "reconstructions")
    if missing := [kind for kind in kinds if kind not in by_kind]:
        parser.error(f"the store's runs give no {' and no '.join(missing)} figure")
    left, top, bottom = (picture(by_kind[kind]) for kind in kinds)

    height = top.height + bottom.height
    left = left.resize((left.width * height // left.height, height), Image.Resampling.LANCZOS)
    whole = Image.new("RGB", (left.width + max(top.width, bottom.width), height), "white")
    for part, corner in (
        (left, (0, 0)),
        (top, (left.width, 0)),
        (bottom, (left.width, top.height)),
    ):
        whole.paste(part, corner)
    with replacing(arguments.output) as scratch:
        whole.quantize(256, Image.Quantize.FASTOCTREE).save(scratch, optimize=True)
    print(f"{arguments.output}: {arguments.output.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
