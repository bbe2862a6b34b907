"""pythae's side. Usage: with_pythae.py FAMILY DATA ROWS SETTINGS. Prints JSON.

SETTINGS are those of aezoo's recipe, as JSON. It trains by pythae's own pipeline.
"""

import json
import os
import sys
import tempfile
import time
from itertools import pairwise
from typing import Any

import torch
from idx import mnist
from pythae import models, trainers
from pythae.models.base.base_utils import ModelOutput
from pythae.models.nn import BaseDecoder, BaseDiscriminator, BaseEncoder
from pythae.pipelines import TrainingPipeline
from torch import nn

FAMILY, DATA, ROWS, SETTINGS = *sys.argv[1:3], int(sys.argv[3]), json.loads(sys.argv[4])
*HIDDEN, CODE = SETTINGS["sizes"]
PIXELS = 784


def dense(widths: list[int], activation: Any = nn.SiLU) -> nn.Sequential:
    layers = [each for pair in pairwise(widths) for each in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


class Encoder(BaseEncoder):
    def __init__(self, gaussian: bool) -> None:
        super().__init__()
        self.layers = dense([PIXELS, *HIDDEN, 2 * CODE if gaussian else CODE])

    def forward(self, x: torch.Tensor) -> ModelOutput:
        output = self.layers(x)
        # A deterministic posterior ignores its variance.
        mean, log_variance = output[:, :CODE], output[:, -CODE:]
        return ModelOutput(embedding=mean, log_covariance=log_variance)


class Decoder(BaseDecoder):
    def __init__(self) -> None:
        super().__init__()
        self.layers = dense([CODE, *HIDDEN[::-1], PIXELS])

    def forward(self, z: torch.Tensor) -> ModelOutput:
        return ModelOutput(reconstruction=torch.sigmoid(self.layers(z)))


class Critic(BaseDiscriminator):
    def __init__(self) -> None:
        super().__init__()
        self.layers = dense([CODE, *SETTINGS["critic"], 1], nn.ReLU)

    def forward(self, z: torch.Tensor) -> ModelOutput:
        return ModelOutput(embedding=torch.sigmoid(self.layers(z)))


def pipeline(folder: str) -> TrainingPipeline:
    rate = SETTINGS["learning_rate"]
    shape = {"input_dim": (PIXELS,), "latent_dim": CODE, "reconstruction_loss": "bce"}
    training = {
        "output_dir": folder,
        "num_epochs": SETTINGS["epochs"],
        "per_device_train_batch_size": SETTINGS["batch_size"],
        "no_cuda": True,
    }
    if FAMILY == "aae":
        # pythae sums the error over the pixels, and aezoo takes its mean.
        scales = {
            "reconstruction_loss_scale": 1 / PIXELS,
            "adversarial_loss_scale": SETTINGS["weight"],
        }
        config = models.Adversarial_AE_Config(**shape, **scales, deterministic_posterior=True)
        rates = {"autoencoder_learning_rate": rate, "discriminator_learning_rate": rate}
        return TrainingPipeline(
            models.Adversarial_AE(config, Encoder(gaussian=False), Decoder(), Critic()),
            trainers.AdversarialTrainerConfig(**training, **rates),
        )
    networks = Encoder(gaussian=True), Decoder()
    if FAMILY == "iwae":
        model = models.IWAE(models.IWAEConfig(**shape, number_samples=SETTINGS["draws"]), *networks)
    else:
        model = models.VAE(models.VAEConfig(**shape), *networks)
    return TrainingPipeline(model, trainers.BaseTrainerConfig(**training, learning_rate=rate))


torch.manual_seed(0)
torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
# PyTorch's first optimiser imports its compiler, and imports are not timed.
torch.optim.Adam([nn.Parameter(torch.zeros(1))])
x, test = mnist(DATA, "train")[0][:ROWS], torch.tensor(mnist(DATA, "t10k")[0])
with tempfile.TemporaryDirectory() as scratch:
    started = time.perf_counter()
    (fit := pipeline(scratch))(train_data=x)
    seconds = time.perf_counter() - started
with torch.no_grad():
    drawn = fit.model.decoder(fit.model.encoder(test).embedding).reconstruction
print(json.dumps({"seconds": seconds, "error": float(torch.mean((drawn - test) ** 2))}))
