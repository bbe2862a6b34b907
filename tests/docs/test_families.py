import re
import shlex
from pathlib import Path

from aezoo import Architecture
from aezoo.registry import Registry

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "families.md").read_text(encoding="utf-8")


def test_the_family_on_the_page_gets_a_row_in_the_benchmarks_table_of_families(cli):
    plugin, registry, command = re.findall(r"(?ms)^```\w+\n(.*?)^```$", PAGE)[:3]
    Path("free_bits.py").write_text(plugin)
    Path("registry.toml").write_text(registry)
    small = "--set=free-bits.epochs=2", "--set=free-bits.sizes=[4]"
    said = cli(*shlex.split(command)[1:], *small, "--task=embed")
    assert "digits: likelihood (bernoulli)" in said.out and "digits: generate" in said.out

    section = (DOCS / "benchmarks.md").read_text(encoding="utf-8").partition("\n## Families\n")[2]
    command, heading = re.search(r"(?s)```sh\naezoo (.*?)```\s+(.*?)\n", section).groups()
    printed, _, row = re.findall(r"(?m)^\|.*", cli(*shlex.split(command)).out)
    assert printed == heading.replace("`", "") and "| - |" not in row


def test_the_page_says_truly_which_families_have_a_likelihood_and_a_prior():
    rows = re.findall(r"(?m)^\| (`.*?`) \| .* \|(.*)\| its (prior|codes) \|$", PAGE)
    said = {
        name: (likelihood.strip() == "yes", source == "prior")
        for names, likelihood, source in rows
        for name in re.findall(r"`(.*?)`", names)
    }
    registry = Registry.load()
    models = {
        name: registry.model(name).model
        for name, kind in registry.plugins.offered("recipes").items()
        if issubclass(kind, Architecture)
    }
    assert said == {k: (hasattr(m, "log_weights"), hasattr(m, "sample")) for k, m in models.items()}


def test_every_command_that_draws_samples_works(cli):
    section = PAGE.partition("\n## Drawing samples\n")[2].partition("\n## ")[0]
    [block] = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    said = [cli(*shlex.split(line)[1:]).out for line in block.splitlines()]
    assert Path("sevens.png").exists() and "digits: generate" in said[3]
    assert "Interpolations between codes" in Path("aezoo-report.html").read_text(encoding="utf-8")
