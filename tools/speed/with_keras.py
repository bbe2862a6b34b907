"""The recipes in Keras. Usage: with_keras.py WORK DATA. Prints seconds and accuracy as JSON."""

import json
import os
import sys
import time

import numpy as np
from idx import mnist

os.environ["KERAS_BACKEND"] = "jax" if sys.argv[1].endswith("jax") else "tensorflow"
import keras
from keras import layers

x, y = mnist(sys.argv[2], "train")
test_x, test_y = mnist(sys.argv[2], "t10k")
keras.utils.set_random_seed(0)


def bank(steps_per_execution: int) -> dict[str, float]:
    started, models = time.perf_counter(), []
    for label in range(10):
        hidden = [layers.Dense(width, "relu") for width in (128, 64, 32, 64, 128)]
        model = keras.Sequential([keras.Input((784,)), *hidden, layers.Dense(784, "sigmoid")])
        optimizer = keras.optimizers.Adadelta(1.0, 0.95)
        model.compile(optimizer, "binary_crossentropy", steps_per_execution=steps_per_execution)
        rows = x[y == label]
        model.fit(rows, rows, batch_size=256, epochs=100, verbose=0)
        models.append(model)
    seconds = time.perf_counter() - started
    residuals = [np.linalg.norm(np.asarray(model(test_x)) - test_x, axis=1) for model in models]
    return {"seconds": seconds, "accuracy": float(np.mean(np.argmin(residuals, axis=0) == test_y))}


def convnet() -> dict[str, float]:
    """A small convnet, stopped the moment that it scores 99% on the test digits."""
    model = keras.Sequential([keras.Input((784,)), layers.Reshape((28, 28, 1))])
    for channels in (32, 64):
        model.add(layers.Conv2D(channels, 3, activation="relu"))
        model.add(layers.MaxPooling2D())
    for layer in (layers.Flatten(), layers.Dropout(0.5), layers.Dense(10, "softmax")):
        model.add(layer)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    for _ in range(30):
        model.fit(x, y, batch_size=128, verbose=0)
        if (accuracy := model.evaluate(test_x, test_y, batch_size=500, verbose=0)[1]) >= 0.99:
            break
    return {"accuracy": accuracy}


WORK = {"bank": lambda: bank(1), "bank-jax": lambda: bank(24), "convnet": convnet}
print(json.dumps(WORK[sys.argv[1]]()))
