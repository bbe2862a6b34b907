"""The recipes in PyTorch. Usage: with_torch.py WORK DATA. Prints seconds and accuracy as JSON."""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import torch
from idx import mnist
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import one_hot

x, y, test_x, test_y = (
    torch.from_numpy(a) for p in ("train", "t10k") for a in mnist(sys.argv[2], p)
)


def dense(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise(widths):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU()]
        nn.init.xavier_uniform_(layers[-2].weight)
        nn.init.zeros_(layers[-2].bias)
    return nn.Sequential(*layers[:-1])


def fit_bank(threads: bool = False) -> Callable[[Tensor], Tensor]:
    def fit(label: int) -> nn.Module:
        if threads:
            torch.set_num_threads(1)
        torch.set_flush_denormal(threads)
        model, rows = dense(784, 128, 64, 32, 64, 128, 784), x[y == label]
        options = {"foreach": True} if threads else {}
        optimizer = torch.optim.Adadelta(model.parameters(), 1.0, 0.95, 1e-7, **options)
        for _ in range(100):
            for batch in torch.randperm(len(rows)).split(256):
                optimizer.zero_grad()
                picked = rows[batch]
                cross_entropy(model(picked), picked).backward()
                optimizer.step()
        return model

    if threads:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            models = list(pool.map(fit, range(10)))
    else:
        models = [fit(label) for label in range(10)]
    return lambda x: -torch.stack([(m(x).sigmoid() - x).norm(dim=1) for m in models], dim=1)


def train(
    model: nn.Module, loss: Callable[[Tensor], Tensor], epochs: int = 20, rate: float = 2e-3
) -> None:
    """Adam with cosine decay. `loss` takes a batch's row numbers."""
    optimizer = torch.optim.Adam(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * -(-len(x) // 128))
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(128):
            optimizer.zero_grad()
            loss(batch).backward()
            optimizer.step()
            schedule.step()


def fit_stack() -> tuple[nn.Sequential, nn.Module, Tensor]:
    """The encoders, the last layer's classifier, and the training codes."""
    encoders, codes, targets = nn.Sequential(), x, one_hot(y).float()
    for width in (128, 64, 32):
        features = codes.shape[1]
        encoder = nn.Sequential(dense(features, width), nn.ReLU())
        squash = nn.Sigmoid() if codes is x else nn.ReLU()
        head = nn.Sequential(dense(width, features), squash, dense(features, 10))
        layer = nn.Sequential(encoder, head)
        train(layer, lambda rows, m=layer, c=codes: cross_entropy(m(c[rows]), targets[rows]))
        encoders.append(encoder)
        codes = encoder(codes).detach()
    return encoders, head, codes


def fit_denoiser() -> None:
    encoders, _, codes = fit_stack()
    decoder = dense(32, 64, 128, 784)
    train(decoder, lambda rows: cross_entropy(decoder(codes[rows]), x[rows]))
    model = nn.Sequential(encoders, decoder)

    def loss(rows: Tensor) -> Tensor:
        clean = x[rows]
        return cross_entropy(model((clean + 0.5 * torch.randn_like(clean)).clamp(0, 1)), clean)

    train(model, loss, epochs=60, rate=4e-3)


def orthogonalised(step: Tensor) -> Tensor:
    """Muon's five Newton-Schulz iterations, scaled to the size of an Adam step."""
    matrix = step.flatten(1) / (step.norm() + 1e-8)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return 0.2 * max(matrix.shape) ** 0.5 * matrix.reshape(step.shape)


def fit_convnet(mixed: bool) -> Callable[[Tensor], Tensor]:
    """The conv-encoder's network, then its output for the training rows, as a mixture needs.

    Its warps are affine only, and it fits no mixture, so it has less to do than `residual-conv`.
    """
    layers: list[nn.Module] = [nn.Unflatten(1, (1, 28, 28)), nn.PixelUnshuffle(2)]
    for depth, (fan_in, fan_out) in enumerate(pairwise((4, 32, 64, 96, 96, 128))):
        layers.append(nn.Conv2d(fan_in, fan_out, 3, padding=1, bias=False))
        layers += [nn.MaxPool2d(2)] if depth % 2 else []
        layers += [nn.BatchNorm2d(fan_out), nn.ReLU()]
    layers += [nn.Flatten(), nn.Dropout(0.1), nn.Linear(128 * 9, 128), nn.BatchNorm1d(128)]
    model = nn.Sequential(*layers, nn.ReLU(), nn.Linear(128, 10)).to(
        memory_format=torch.channels_last
    )
    momenta = {
        kernel: torch.zeros_like(kernel) for kernel in model.parameters() if kernel.ndim == 4
    }
    others = torch.optim.AdamW([p for p in model.parameters() if p.ndim < 4], weight_decay=0.1)
    batches = [batch for _ in range(14) for batch in torch.randperm(len(x)).split(128)]
    for step, batch in enumerate(batches):
        progress = (step + 0.5) / len(batches)
        rate = others.param_groups[0]["lr"] = 4e-3 * min(progress / 0.03, (1 - progress) / 0.97)
        pictures = x[batch].view(-1, 1, 28, 28)
        turns = torch.eye(2, 3) + 0.3 * (torch.rand(len(batch), 2, 3) - 0.5)
        grid = functional.affine_grid(turns, list(pictures.shape), align_corners=False)
        warped = functional.grid_sample(pictures, grid, align_corners=False).flatten(1)
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            loss = functional.cross_entropy(model(warped), y[batch], label_smoothing=0.1)
        loss.backward()
        others.step()
        with torch.no_grad():
            for kernel, momentum in momenta.items():
                ahead = kernel.grad.lerp(momentum.lerp_(kernel.grad, 0.1), 0.9)
                kernel -= rate * (orthogonalised(ahead) + 0.1 * kernel)

    @torch.no_grad()
    @torch.autocast("cpu", torch.bfloat16, enabled=mixed)
    def outputs(x: Tensor) -> Tensor:
        return torch.cat([model.eval()(part) for part in x.split(128)])

    outputs(x)
    return outputs


WORK: dict[str, Callable[[], Any]] = {
    "bank": fit_bank,
    "bank-threads": lambda: fit_bank(threads=True),
    "stack": lambda: nn.Sequential(*fit_stack()[:2]),
    "denoiser": fit_denoiser,
    "conv": lambda: fit_convnet(mixed=False),
    "conv-bfloat16": lambda: fit_convnet(mixed=True),
}

torch.manual_seed(0)
started = time.perf_counter()
classify = WORK[sys.argv[1]]()
result = {"seconds": time.perf_counter() - started}
if classify:
    with torch.no_grad():
        result["accuracy"] = float((classify(test_x).argmax(1) == test_y).float().mean())
print(json.dumps(result))
