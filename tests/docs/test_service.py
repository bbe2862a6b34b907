import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd

PAGE = (Path(__file__).parents[2] / "docs/service.md").read_text(encoding="utf-8")
SENSORS = ["temperature", "vibration", "current", "flow", "pressure"]
BEARING, LEAK, WARM = [0, 2.5, 2.5, 0, 0], [0, 0, 0, -6, -4], [8, 0, 0, 0, 0]


def test_the_page_follows_a_pump_through_its_month(cli):
    rng = np.random.default_rng(0)

    def pump(count, shift=0):
        return pd.DataFrame(rng.normal(size=(count, 5)) + shift, columns=SENSORS)

    files = {
        "normal": [pump(600)],
        "monday": [pump(10, BEARING), pump(10, LEAK), pump(480)],
        "bearing": [pump(12, BEARING).assign(label="bearing")],
        "warm": [pump(300, WARM)],
        "checked": [
            pump(30, WARM).assign(label="normal"),
            pump(8, BEARING).assign(label="bearing"),
        ],
    }
    for name, parts in files.items():
        pd.concat(parts).to_csv(f"{name}.csv", index=False)
    printed, names = "", {}
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if kind == "sh":
            finished = [cli(*shlex.split(line)[1:]) for line in text.splitlines()]
            printed = "".join(each.out + each.err for each in finished)
        elif kind == "python":
            exec(text, names)
        else:  # what the commands above it print, whatever the figures
            for line in text.splitlines():
                assert re.sub(r"\d[\d.]*", "#", line) in re.sub(r"\d[\d.]*", "#", printed)

    for answers in pd.read_csv("named.csv"), names["answers"]:
        bearings, leaks, good = np.split(answers["prediction"].to_numpy(), [10, 20])
        assert np.sum(bearings == "bearing") >= 6 and np.sum(leaks == "unknown") >= 9
        assert np.mean(good == "normal") > 0.95
    assert pd.read_csv("quiet.csv")["rejected"].mean() < 0.1
