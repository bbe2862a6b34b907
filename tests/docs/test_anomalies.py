import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd

PAGE = (Path(__file__).parents[2] / "docs/anomalies.md").read_text(encoding="utf-8")


def test_the_page_finds_the_one_odd_row_in_every_way(cli):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 3)), columns=list("abc"))
    rows.loc[120, "b"] = 12
    rows[:120].to_csv("normal.csv", index=False)
    rows[120:].to_csv("new.csv", index=False)
    rows[120:].assign(label=["hot"] + ["fine"] * 119).to_csv("checked.csv", index=False)
    blocks = re.findall(r"```(sh|python)\n(.*?)```", PAGE, re.DOTALL)
    lines = [line for kind, text in blocks if kind == "sh" for line in text.splitlines()]
    printed = {words[1]: cli(*words[1:]).out for words in map(shlex.split, lines)}
    names = {}
    exec("\n".join(text for kind, text in blocks if kind == "python"), names)

    for answers in pd.read_csv("alarms.csv"), pd.read_csv("odd.csv"), names["odd"]:
        assert answers["anomaly_score"].argmax() == 0 and answers["rejected"][0]
    assert names["scores"].argmax() == 0 and names["verdicts"][0] == -1
    assert printed["explain"].splitlines()[3].split()[1] == "b"
    assert "1 of 1" in printed["evaluate"] and "anomaly_auroc" in printed["run"]
