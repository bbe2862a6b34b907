import re
import shlex
from pathlib import Path

import pytest

import aezoo

PAGE = (Path(__file__).parents[2] / "docs/paper.md").read_text(encoding="utf-8")
PLUGIN, REGISTRY, COMMANDS, DOCUMENT = re.findall(r"(?ms)^```\w+\n(.*?)^```$", PAGE)


def test_the_page_leads_from_a_new_loss_to_the_table_and_the_frontier_of_its_paper(cli):
    Path("capacity.py").write_text(PLUGIN)
    Path("registry.toml").write_text(REGISTRY, "utf-8")
    for line in COMMANDS.splitlines():
        command, _, target = line.partition(" > ")
        finished = cli(*shlex.split(command)[1:])
        if target:
            Path(target).write_text(finished.out)

    table = Path("results.tex").read_text()
    assert "Method & distortion & " in table and r"Ours C=2 \dag{} & " in table
    assert r"VAE \ensuremath{\beta}=0.5" in table
    (figure,) = re.findall(r"\{(figures/.*?)\}", DOCUMENT)
    assert Path(figure).read_bytes().startswith(b"%PDF")
    rates = aezoo.leaderboard(combination="capacity")["rate"]
    assert sorted(rates) == pytest.approx([2, 8], abs=0.5)
