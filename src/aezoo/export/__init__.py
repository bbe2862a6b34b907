"""A model as one ONNX file.

    inputs -> one array of samples -> a loop over blocks of rows -> outputs

`writing` does the steps in turn, and checks the result. `assembly` converts and builds the file,
which `simplifying` makes quicker to load. A kind of data brings the inputs, as a `graph.Interface`.

`saelens` stands apart, and writes a sparse dictionary for the library of that name.
"""

import logging
import os

# onnxruntime reports to its makers from the moment that it is imported, and jax2onnx imports it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Its passes warn of each constant that they leave as it is.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())
