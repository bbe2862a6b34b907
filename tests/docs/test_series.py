import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd

PAGE = (Path(__file__).parents[2] / "docs/series.md").read_text(encoding="utf-8")


def test_the_page_finds_the_stuck_sensor_in_every_way(cli):
    rng, steps = np.random.default_rng(0), np.arange(1600)
    waves = np.sin(steps[:, None] / [4, 7]) + 0.05 * rng.normal(size=(1600, 2))
    waves[1400:1440, 1] = waves[1400, 1]
    times = pd.date_range("2024-05-01", periods=1600, freq="min")
    rows = pd.DataFrame(waves, columns=["heat", "flow"]).assign(time=times)
    rows[:800].to_csv("good.csv", index=False)
    rows[800:].to_csv("new.csv", index=False)
    stuck = (steps >= 1400) & (steps < 1440)
    rows.assign(label=np.where(stuck, "stuck", "fine")).to_csv("checked.csv", index=False)
    blocks = re.findall(r"```(sh|python)\n(.*?)```", PAGE, re.DOTALL)
    lines = [line for kind, text in blocks if kind == "sh" for line in text.splitlines()]
    printed = {words[1]: cli(*words[1:]).out for words in map(shlex.split, lines)}
    names = {}
    exec("\n".join(text for kind, text in blocks if kind == "python"), names)

    for name in "alarms.csv", "odd.csv":
        worst = pd.read_csv(name, parse_dates=["start", "end"]).nlargest(1, "peak_score").iloc[0]
        assert worst["start"] < times[1420] < worst["end"]
        assert worst["columns"].startswith("flow")
    live = pd.read_csv("verdicts.csv")
    assert live["rejected"][620:640].all()
    assert np.allclose(names["verdicts"]["anomaly_score"], live["anomaly_score"][-100:], 1e-4)
    assert Path("why.png").stat().st_size > 10_000
    assert "vus_pr" in printed["leaderboard"] and "nearest-window" in printed["leaderboard"]
