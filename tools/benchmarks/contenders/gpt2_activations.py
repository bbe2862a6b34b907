"""Write GPT-2's residual stream after its sixth block as a .npy file, with one row for each token.

gpt2_activations.py TEXT.gz ROWS OUTPUT.npy
"""

import gzip
import sys

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

NAME, CONTEXT = "openai-community/gpt2", 128


def main(text: str, rows: str, output: str) -> None:
    tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME)
    model.h, model.ln_f = model.h[:6], torch.nn.Identity()
    with gzip.open(text, "rt", encoding="utf-8") as file:
        tokens = torch.tensor(tokenizer(file.read())["input_ids"][: int(rows)]).view(-1, CONTEXT)
    # A context's first activation is many times the size of the others, so it is a dummy's.
    tokens = torch.nn.functional.pad(tokens, (1, 0), value=tokenizer.eos_token_id)
    with torch.inference_mode():
        found = [model(part, use_cache=False).last_hidden_state[:, 1:] for part in tokens.split(8)]
    np.save(output, torch.cat(found).flatten(0, 1).half().numpy())


main(*sys.argv[1:])
