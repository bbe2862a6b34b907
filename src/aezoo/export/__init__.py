"""A model as one ONNX file.

    inputs -> one array of samples -> a loop over blocks of rows -> outputs

- `writing` does the steps in turn. `verification` runs the file before it is saved.
- `tables` and `pictures` are the two kinds of `interface`: what the file takes, and how that is
  prepared. `spellings` finds a text's category.
- `outputs` is the function that is exported, which is made of `predict`'s own code. `conversion`
  turns it into a graph for a block of rows, and `assembly` builds the file around that, which
  `simplifying` makes quicker to load.
"""

import logging
import os

# onnxruntime reports to its makers from the moment that it is imported, and jax2onnx imports it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Its passes warn of each constant that they leave as it is.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())
