"""Autoencoders held back by something other than a narrow code.

That is sparsity, or a penalty on the Jacobian of the encoder or on the size of the decoder.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
from annotated_types import Ge, Le
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec
from aezoo.training import keep_largest, largest_entries, sampled_product, sparse_product

_USUAL_ACTIVE = 24


@dataclass(frozen=True, kw_only=True)
class WideCode(aezoo.Architecture):
    """An architecture whose code may be wider than the data, and needs no hidden layer.

    Attributes:
        sizes: A dense encoder's hidden widths, if it has any.
        width: The code's units.
    """

    sizes: tuple[Annotated[int, Ge(1), Le(65_536)], ...] = ()
    width: aezoo.Count = 128

    @property
    def hidden(self) -> tuple[int, ...]:
        return self.sizes

    @property
    def is_one_layer(self) -> bool:
        return self.body == "dense" and not self.sizes

    def code_width(self, spec: Spec) -> int:
        return self.width


class SparseAutoencoder(nnx.Module):
    def __init__(self, spec: Spec, recipe: "SparseAe", rngs: nnx.Rngs) -> None:
        weights = aezoo.glorot(rngs.params(), (spec.features, recipe.width))
        # A unit that starts by writing what it reads is useful at once, so few go unused for good.
        self.detectors, self.atoms = nnx.Param(weights), nnx.Param(weights.T)
        self.bias = nnx.Param(jnp.zeros(spec.features))
        self.mean = nnx.Variable(jnp.zeros(spec.features))
        self.active = recipe.active_units(spec)
        self.shape, self.bounded = spec.input_shape, spec.bounded

    def _centred(self, x: Array) -> Array:
        return x.reshape(len(x), -1) - self.mean[None]

    def encode(self, x: Array) -> Array:
        return keep_largest(self._centred(x) @ self.detectors[...], self.active)

    def decode(self, z: Array) -> Array:
        output = z @ self.atoms[...] + self.bias[None]
        return aezoo.squash(output, self.bounded).reshape(-1, *self.shape)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        x, detectors = self._centred(batch.x), self.detectors[...]
        picked = sampled_product(largest_entries(x @ detectors, self.active), x, detectors.T)
        codes = picked._replace(values=jax.nn.relu(picked.values))
        output = sparse_product(codes, self.atoms[...], len(x)) + self.bias[None]
        return aezoo.reconstruction_loss(output, batch.target, self.bounded)


class DeepSparseAutoencoder(aezoo.Autoencoder):
    def __init__(self, spec: Spec, recipe: "SparseAe", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.mean, self.active = nnx.Variable(jnp.zeros(spec.features)), recipe.active_units(spec)

    def encode(self, x: Array) -> Array:
        return keep_largest(self.encoder(x - self.mean[...].reshape(1, *self.shape)), self.active)


@dataclass(frozen=True)
class SparseAe(WideCode):
    """A k-sparse autoencoder (Makhzani and Frey, 2014): a wide code, of which few units fire.

    Each row keeps its largest activations and the rest are zero. Unlike the weight of a penalty,
    that count means the same on all data.

    Attributes:
        active: The most that are not zero for a row. Unset, it is 24, or a quarter of the features
            or half the width if that is fewer.
    """

    width: aezoo.Count = 256
    active: aezoo.Count | None = None
    learning_rate: aezoo.Positive = 5e-3

    def __post_init__(self) -> None:
        if (self.active or 1) >= self.width:
            raise ValueError("width must be more than active, or the code is not sparse.")

    @property
    def model(self) -> type[nnx.Module]:
        return SparseAutoencoder if self.is_one_layer else DeepSparseAutoencoder

    def active_units(self, spec: Spec) -> int:
        return self.active or max(1, min(_USUAL_ACTIVE, spec.features // 4, self.width // 2))

    def initial_model(self, data: Batch, ctx: Context) -> nnx.Module:
        model = self.build(ctx.spec, ctx.rngs)
        model.mean[...] = aezoo.mean_row(data.x).ravel()
        return model


def with_jacobian_norm(f: Callable[[Array], Array], x: Array, *, key: Array) -> tuple[Array, Array]:
    """f(x), and an unbiased estimate of each row's |df / dx|^2, the squared Frobenius norm.

    The estimate is Hutchinson's: |v^T J|^2, for a vector v of random signs.
    """
    output, pull_back = jax.vjp(f, x)
    (gradient,) = pull_back(jax.random.rademacher(aezoo.fast_key(key), output.shape, output.dtype))
    return output, jnp.sum(gradient.reshape(len(x), -1) ** 2, axis=1)


class ContractiveAutoencoder(nnx.Module):
    def __init__(self, spec: Spec, recipe: "ContractiveAe", rngs: nnx.Rngs) -> None:
        self.weights = nnx.Param(aezoo.glorot(rngs.params(), (spec.features, recipe.width)))
        self.code_bias = nnx.Param(jnp.zeros(recipe.width))
        self.output_bias = nnx.Param(jnp.zeros(spec.features))
        self.shape, self.bounded, self.penalty = spec.input_shape, spec.bounded, recipe.penalty

    def _output(self, z: Array) -> Array:
        # Centring the code only moves the bias, and spares the weights from undoing a constant.
        return (z - 0.5) @ self.weights[...].T + self.output_bias[None]

    def encode(self, x: Array) -> Array:
        return jax.nn.sigmoid(x.reshape(len(x), -1) @ self.weights[...] + self.code_bias[None])

    def decode(self, z: Array) -> Array:
        return aezoo.squash(self._output(z), self.bounded).reshape(-1, *self.shape)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        z = self.encode(batch.x)
        # Row j of the Jacobian is z_j (1 - z_j) times unit j's weights, so it is never formed.
        sensitivity = (z * (1 - z)) ** 2 @ jnp.sum(self.weights[...] ** 2, axis=0)
        error = aezoo.reconstruction_loss(self._output(z), batch.target, self.bounded)
        penalty = self.penalty * sensitivity / math.prod(self.shape)
        return {"reconstruction": error, "contraction": penalty}


class DeepContractiveAutoencoder(aezoo.Autoencoder):
    def __init__(self, spec: Spec, recipe: "ContractiveAe", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.penalty = recipe.penalty

    def encode(self, x: Array) -> Array:
        return jax.nn.sigmoid(self.encoder(x))

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        z, sensitivity = with_jacobian_norm(self.encode, batch.x, key=rngs.probe())
        penalty = self.penalty * sensitivity / self.features
        return {"reconstruction": self.reconstruction(z, batch.target), "contraction": penalty}


@dataclass(frozen=True)
class ContractiveAe(WideCode):
    """A contractive autoencoder (Rifai et al., 2011), whose code is a sigmoid.

    A row's loss is its summed reconstruction error plus penalty * |d code / d x|^2, the squared
    Frobenius norm of the encoder's Jacobian. With one layer, the decoder shares the encoder's
    weights, or else it could grow to make up for an encoder that merely shrank. A deeper body has
    no such guard, and its norm is estimated from one random direction a row.

    Attributes:
        penalty: More gives a steadier code, and looser reconstructions.
    """

    width: aezoo.Count = 128
    penalty: aezoo.NonNegative = 0.1
    learning_rate: aezoo.Positive = 1e-2

    @property
    def model(self) -> type[nnx.Module]:
        return ContractiveAutoencoder if self.is_one_layer else DeepContractiveAutoencoder


class RegularisedAutoencoder(aezoo.Autoencoder):
    def __init__(self, spec: Spec, recipe: "Rae", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.code_penalty, self.weight_penalty = recipe.code_penalty, recipe.weight_penalty
        self.gradient_penalty = recipe.gradient_penalty

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        z = self.encode(batch.x)
        penalties = {"code": self.code_penalty * jnp.sum(z**2, axis=1) / 2}
        if self.weight_penalty:
            kernels = nnx.to_flat_state(nnx.state(self.decoder, nnx.PathContains("kernel")))
            squares = sum(jnp.sum(kernel[...] ** 2) for _, kernel in kernels)
            penalties["weights"] = jnp.full(len(z), self.weight_penalty * squares)
        if self.gradient_penalty:
            _, sensitivity = with_jacobian_norm(self.decode, z, key=rngs.probe())
            penalties["gradient"] = self.gradient_penalty * sensitivity
        parts = {name: penalty / self.features for name, penalty in penalties.items()}
        return {"reconstruction": self.reconstruction(z, batch.target), **parts}


@dataclass(frozen=True)
class Rae(aezoo.Architecture):
    """A regularised autoencoder (Ghosh et al., 2020).

    A row's loss is its summed reconstruction error + code_penalty * |z|^2 / 2 + weight_penalty *
    |decoder's weights|^2 + gradient_penalty * |d decoded / d z|^2. As in its paper, it generates
    from a Gaussian mixture that is fitted to its codes afterwards.

    Attributes:
        code_penalty: Keeps the codes from growing to make up for a flatter decoder.
        weight_penalty: RAE-L2's. It leaves out the biases.
        gradient_penalty: RAE-GP's, estimated from one random direction a row.
    """

    model: ClassVar = RegularisedAutoencoder

    code_penalty: aezoo.NonNegative = 0.02
    weight_penalty: aezoo.NonNegative = 1e-4
    gradient_penalty: aezoo.NonNegative = 0.0


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"sparse-ae": SparseAe, "contractive-ae": ContractiveAe, "rae": Rae}
