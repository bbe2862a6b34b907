import re
import shlex
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/paper.md").read_text(encoding="utf-8")
PLUGIN, REGISTRY, COMMANDS, DOCUMENT = re.findall(r"(?ms)^```\w+\n(.*?)^```$", PAGE)


def test_the_page_leads_from_a_new_model_to_the_files_that_its_paper_includes(cli):
    Path("ridge.py").write_text(PLUGIN)
    Path("registry.toml").write_text(REGISTRY)
    for line in COMMANDS.splitlines():
        command, _, target = line.partition(" > ")
        finished = cli(*shlex.split(command)[1:])
        if target:
            Path(target).write_text(finished.out)

    table = Path("results.tex").read_text()
    assert all(
        text in table for text in (r"\toprule", r"\textbf", "residual-ridge", "iris", "wine")
    )
    figures = re.findall(r"\{(figures/.*?)\}", DOCUMENT)
    assert [Path(figure).read_bytes()[:4] for figure in figures] == [b"%PDF"] * 2
