"""What a command on a small table does without: each compilation and import costs it dearly."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd

PROGRAM = """
import contextlib, io, json, sys
import jax
from aezoo.cli import main

def note(event, duration, fun_name=None, **_):
    if event == "/jax/core/compile/backend_compile_duration":
        compiled.append(fun_name)

jax.monitoring.register_event_duration_secs_listener(note)
for command in sys.argv[1:]:
    compiled = []
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            main(command.split())
    except SystemExit as stop:
        assert not stop.code, command
    print(json.dumps([compiled, list(sys.modules)]))
"""
SLOW_IMPORTS = {"matplotlib", "optuna", "scipy.cluster", "scipy.ndimage", "scipy.stats", "sklearn"}


def test_commands_on_a_small_table_compile_nothing_and_import_no_slow_library():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 2)), columns=["height", "girth"])
    table["soil"] = rng.choice(["clay", "sand"], 600)
    table["label"] = np.where(table.height > 0, "oak", "pine")
    table.loc[::7, "girth"] = np.nan
    table[:80].to_csv("train.csv", index=False)
    table.to_csv("new.csv", index=False)
    commands = [
        "fit train.csv -o trees.aezoo",
        "predict trees.aezoo new.csv --probabilities --false-reject-rate 0.1",
        "evaluate trees.aezoo new.csv",
        "explain trees.aezoo new.csv",
        "impute trees.aezoo new.csv -o filled.csv",
        "add-class trees.aezoo train.csv --name ash -o more.aezoo",
        "fit train.csv --normal oak -o oaks.aezoo",
        "predict oaks.aezoo new.csv",
        "outliers train.csv",
    ]
    compiling = "fit train.csv --combination pca -o pca.aezoo"
    arguments = [sys.executable, "-c", PROGRAM, *commands, compiling]
    finished = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=True)
    *found, (counted, _) = map(json.loads, finished.stdout.splitlines())
    assert counted
    for command, (compiled, modules) in zip(commands, found, strict=True):
        assert not compiled, command
        assert not SLOW_IMPORTS.intersection(modules), command
