import re
import shlex
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/generation.md"


def test_every_command_on_the_page_works(cli):
    [block] = re.findall(r"```sh\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    said = [cli(*shlex.split(line)[1:]).out for line in block.splitlines()]
    assert Path("sevens.png").exists() and "digits: generate" in said[3]
    assert "Interpolations between codes" in Path("aezoo-report.html").read_text(encoding="utf-8")
