"""Train one of SAELens's dictionaries in its quickest mode, and save it in the rows' own units.

with_saelens.py FAMILY ROWS.npy SETTINGS FOLDER

SETTINGS is JSON, with `width`, `active`, `epochs`, and perhaps `learning_rate`.
"""

import json
import sys
import time

import numpy as np
import sae_lens
import torch
from sae_lens.config import SAETrainerConfig
from sae_lens.training.sae_trainer import SAETrainer

BATCH = 1024


def configuration(family: str, features: int, width: int, active: int) -> object:
    sizes = {"d_in": features, "d_sae": width}
    # At its usual rate, the threshold would still lag after a few hundred steps.
    by_batch = sizes | {"k": active, "topk_threshold_lr": 0.1}
    if family == "topk-ae":
        return sae_lens.TopKTrainingSAEConfig(**sizes, k=active, use_sparse_activations=True)
    if family == "batch-topk-ae":
        return sae_lens.BatchTopKTrainingSAEConfig(**by_batch)
    if family == "matryoshka-ae":
        widths = [width // 16, width // 4, width]
        return sae_lens.MatryoshkaBatchTopKTrainingSAEConfig(**by_batch, matryoshka_widths=widths)
    # From its usual threshold of 0.01, a few hundred steps come nowhere near the target.
    return sae_lens.JumpReLUTrainingSAEConfig(
        **sizes,
        jumprelu_sparsity_loss_mode="quadratic",
        target_l0=active,
        jumprelu_init_threshold=0.25,
        jumprelu_bandwidth=0.25,
        jumprelu_ste_to_input=True,
    )


def train(
    family: str,
    rows: torch.Tensor,
    width: int,
    active: int,
    epochs: int,
    learning_rate: float = 1e-3,
) -> sae_lens.TrainingSAE:
    torch.manual_seed(0)
    mean, scale = rows.mean(0), rows.var(0).mean().sqrt().item()
    rows = (rows - mean) / scale
    settings = configuration(family, rows.shape[1], width, active)
    sae = sae_lens.TrainingSAE.from_dict(settings.to_dict())
    orders = (torch.randperm(len(rows)) for _ in range(epochs))
    batches = (rows[batch] for order in orders for batch in order.split(BATCH))
    total = epochs * len(rows)
    rates = {"lr": learning_rate, "lr_end": learning_rate / 10}
    schedule = SAETrainerConfig(total, BATCH, lr_decay_steps=total // BATCH // 5, **rates)
    SAETrainer(schedule, sae, batches).fit()
    sae.fold_activation_norm_scaling_factor(1 / scale)
    sae.b_dec.data += mean
    return sae


if __name__ == "__main__":
    FAMILY, ROWS, SETTINGS, FOLDER = sys.argv[1:]
    x = torch.from_numpy(np.load(ROWS)).float()
    started = time.perf_counter()
    trained = train(FAMILY, x, **json.loads(SETTINGS))
    print(json.dumps({"seconds": time.perf_counter() - started}))
    trained.save_inference_model(FOLDER)
