import json
import re
import shlex
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from scipy import sparse

PAGE = (Path(__file__).parents[2] / "docs/dictionaries.md").read_text(encoding="utf-8")
_, LOOK_UP = re.findall(r"(?ms)^```python\n(.*?)^```$", PAGE)[:2]
SMALL = """
models.topk-ae = { width = 48, active = 2, epochs = 30, batch_size = 128 }

[suites.dictionaries]
combinations = "topk-ae"
metric = ["explained_variance", "dead_share"]
against = "l0"
"""


def test_the_page_leads_from_shards_to_a_frontier_and_the_tokens_of_a_feature(cli, capsys):
    rng = np.random.default_rng(0)
    meanings = rng.normal(size=(12, 16))
    for part in "train", "test":  # as the page's script writes them, for a language of 12 words
        (folder := Path("acts", part)).mkdir(parents=True)
        words = rng.integers(12, size=(2, 2, 128))
        for index, rows in enumerate(meanings[words] + rng.normal(0, 0.02, (*words.shape, 16))):
            tensors = {"activations": rows.astype(ml_dtypes.bfloat16)}
            save_file(tensors, folder / f"{index}.safetensors")
        (folder / "tokens.json").write_text(json.dumps([f" w{word}" for word in words.flat]))
    Path("registry.toml").write_text(SMALL)
    lines = re.findall(r"(?m)^aezoo (?!runs )(?!.*saelens)(.*)", PAGE)
    printed = {words[0]: cli(*words).out for words in (shlex.split(line, True) for line in lines)}
    exec(LOOK_UP, {})

    assert "Frontier" in printed["run"] and "dead_share" in printed["run"]
    assert sparse.load_npz("codes.npz").shape == (512, 48)
    fired = re.findall(r"\[ w(\d+)\]", capsys.readouterr().out)
    assert fired[:8] == [str(words.flat[99])] * 8
