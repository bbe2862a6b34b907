"""SAELens's side of check_saelens.py.

saelens_answers.py ROWS.npy FOLDER

It adds a dictionary of each kind to FOLDER, briefly trained by SAELens. Then it opens every one
there, and writes its codes and reconstructions of the rows to an npz file of the same name.
"""

import sys
from pathlib import Path

import numpy as np
import sae_lens
import torch
from with_saelens import train

ROWS, FOLDER = map(Path, sys.argv[1:])

x = torch.from_numpy(np.load(ROWS)).float()
for family in ("topk-ae", "batch-topk-ae", "matryoshka-ae", "jumprelu-ae"):
    train(family, x, width=256, active=8, epochs=1).save_inference_model(FOLDER / f"its {family}")
sizes = {"d_in": x.shape[1], "d_sae": 256}
for name, config in {
    "standard": sae_lens.StandardSAEConfig(**sizes, apply_b_dec_to_input=False),
    "topk, rescaled": sae_lens.TopKSAEConfig(**sizes, k=8, rescale_acts_by_decoder_norm=True),
    "gated": sae_lens.GatedSAEConfig(**sizes),
}.items():
    sae = sae_lens.SAE.from_dict(config.to_dict())
    for weights in sae.parameters():
        weights.data.normal_(0, 0.1)
    sae.save_model(FOLDER / f"its {name}")

for folder in list(filter(Path.is_dir, FOLDER.iterdir())):
    sae = sae_lens.SAE.load_from_disk(folder)
    with torch.no_grad():
        np.savez(f"{folder}.npz", codes=sae.encode(x), reconstructions=sae(x))
