"""Train one of SAELens's dictionaries in its quickest mode, and print how well it does as JSON.

    with_saelens.py FAMILY TRAIN TEST WIDTH ACTIVE EPOCHS

TRAIN and TEST are .npy files.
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
    if family == "topk-ae":
        return sae_lens.TopKTrainingSAEConfig(**sizes, k=active, use_sparse_activations=True)
    if family == "batch-topk-ae":
        return sae_lens.BatchTopKTrainingSAEConfig(**sizes, k=active)
    if family == "matryoshka-ae":
        widths = [width // 16, width // 4, width]
        return sae_lens.MatryoshkaBatchTopKTrainingSAEConfig(
            **sizes, k=active, matryoshka_widths=widths
        )
    # From its usual threshold of 0.01, a few hundred steps come nowhere near the target.
    return sae_lens.JumpReLUTrainingSAEConfig(
        **sizes,
        jumprelu_sparsity_loss_mode="quadratic",
        target_l0=active,
        jumprelu_init_threshold=0.25,
        jumprelu_bandwidth=0.25,
        jumprelu_ste_to_input=True,
    )


def main(family: str, train: str, test: str, *sizes: str) -> None:
    width, active, epochs = map(int, sizes)
    rows, held_out = (torch.from_numpy(np.load(path)) for path in (train, test))
    torch.manual_seed(0)
    started, cpu = time.perf_counter(), time.process_time()
    mean, scale = rows.mean(0), rows.var(0).mean().sqrt()
    rows = (rows - mean) / scale
    settings = configuration(family, rows.shape[1], width, active)
    sae = sae_lens.TrainingSAE.from_dict(settings.to_dict())
    orders = (torch.randperm(len(rows)) for _ in range(epochs))
    batches = (rows[batch] for order in orders for batch in order.split(BATCH))
    total = epochs * len(rows)
    schedule = {"lr": 1e-3, "lr_end": 1e-4, "lr_decay_steps": total // BATCH // 5}
    SAETrainer(SAETrainerConfig(total, BATCH, **schedule), sae, batches).fit()
    found = {"seconds": time.perf_counter() - started, "fit_cpu": time.process_time() - cpu}

    held_out = (held_out - mean) / scale
    with torch.no_grad():
        # BatchTopK chooses within each batch here. Its running threshold lags after so few steps.
        codes = torch.cat([sae.encode(batch).to_dense() for batch in held_out.split(BATCH)])
        error = (sae.decode(codes) - held_out).square().mean() / held_out.var(0).mean()
    found["explained_variance"] = 1 - error.item()
    found["l0"] = (codes != 0).sum().item() / len(codes)
    found["dead_share"] = 1 - (codes != 0).any(0).float().mean().item()
    print(json.dumps(found))


main(*sys.argv[1:])
