"""Answer samples with an exported model, using onnxruntime and NumPy alone.

Usage: with_onnxruntime.py MODEL.onnx SAMPLES [ANSWERS.npz]. SAMPLES is a .csv or a .npy file.
"""

import csv
import sys

import numpy as np
import onnxruntime

EMPTY = ("", "NA", "?")

model, samples, *saved = sys.argv[1:]
session = onnxruntime.InferenceSession(model)
if samples.endswith(".npy"):
    feeds = {"pictures": np.load(samples)}
else:
    with open(samples, newline="", encoding="utf-8") as file:  # noqa: PTH123
        rows = list(csv.DictReader(file))
    feeds = {}
    for column in session.get_inputs():
        cells = np.array([[row[column.name]] for row in rows], object)
        if column.type == "tensor(double)":
            cells = np.array([[np.nan if cell in EMPTY else float(cell)] for cell in cells[:, 0]])
        feeds[column.name] = cells
names = [output.name for output in session.get_outputs() if output.name != "code"]
answers = dict(zip(names, session.run(names, feeds), strict=True))
answers["prediction"] = answers["prediction"].astype(str)
if saved:
    np.savez(saved[0], **answers)
else:
    print(*answers["prediction"])
