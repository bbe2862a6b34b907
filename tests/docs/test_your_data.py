import re
import shlex
import shutil
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/your-data.md"


def test_every_command_and_example_on_the_page_works(cli, cases):
    shutil.copy(cases / "save_load/train.csv", "trees.csv")
    shutil.copy(cases / "save_load/train.csv", "test-trees.csv")
    shutil.copy(cases / "save_load/predict.csv", "new-trees.csv")
    shutil.copytree(cases / "png_16bit/train", "pictures")
    shutil.copytree(cases / "png_16bit/predict", "new-pictures")
    blocks = re.findall(r"```(sh|python)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    commands = [
        shlex.split(line) for kind, text in blocks if kind == "sh" for line in text.splitlines()
    ]
    assert len(commands) > 10
    for program, *arguments in commands:
        assert program == "aezoo"
        finished = cli(*arguments)
        written = Path(arguments[arguments.index("-o") + 1]) if "-o" in arguments else None
        assert written.exists() if written else finished.out
    names = {}
    exec("\n".join(text for kind, text in blocks if kind == "python"), names)
    assert names["search"].best_score_ > 0.9
