import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import aezoo

PAGE = (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8")


def test_the_page_answers_a_table_and_a_picture(cli):
    rng, y = np.random.default_rng(0), np.arange(80) % 2
    columns = {"mass": rng.normal(3700 + 1500 * y, 200), "island": np.array(["Dream", "Biscoe"])[y]}
    pd.DataFrame(columns | {"label": np.array(["a", "b"])[y]}).to_csv("train.csv", index=False)
    pictures = (rng.integers(0, 60, (80, 6, 5, 3)) + 190 * y[:, None, None, None]).astype("u1")
    aezoo.fit((pictures, np.array(["dark", "light"])[y]), "logistic").export("photos.onnx")
    Image.new("RGB", (50, 60), (220, 220, 220)).save("new.png")

    blocks = re.findall(r"```(sh|python)\n(.*?)```", PAGE, re.DOTALL)
    for line in (line for kind, text in blocks if kind == "sh" for line in text.splitlines()):
        cli(*shlex.split(line)[1:])
    names = {}
    exec("\n".join(text for kind, text in blocks if kind == "python"), names)
    assert names["prediction"].tolist() == ["a", "b"] and not names["rejected"].any()
    assert names["label"].tolist() == ["light"]
