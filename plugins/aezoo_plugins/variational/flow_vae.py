"""A variational autoencoder whose posterior, and perhaps its prior, is a normalising flow."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

from annotated_types import Ge, Le
from flax import nnx
from jax import Array

import aezoo
from aezoo import Normal, Spec
from aezoo_plugins.variational.autoregressive import Flow


class FlowPosterior(NamedTuple):
    base: Normal
    flow: Flow
    context: Array

    @property
    def centre(self) -> Array:
        return self.flow(self.base.mean, self.context)[0]

    def draw(self, draws: int, *, key: Array) -> tuple[Array, Array]:
        start, log_density = self.base.draw(draws, key=key)
        z, log_determinant = self.flow(start, self.context)
        return z, log_density - log_determinant


class FlowPrior(NamedTuple):
    base: Normal
    to_base: Flow

    def sample(self, n: int, *, key: Array) -> Array:
        return self.to_base.inverse(self.base.sample(n, key=key))

    def log_density(self, z: Array) -> Array:
        noise, log_determinant = self.to_base(z)
        return self.base.log_density(noise) + log_determinant


class FlowAutoencoder(aezoo.VariationalAutoencoder):
    def __init__(self, spec: Spec, recipe: "FlowVae", rngs: nnx.Rngs) -> None:
        width = recipe.code_width(spec)
        super().__init__(spec, recipe, rngs, outputs=3 * width)
        self.posterior_flow = Flow(width, recipe.steps, recipe.flow_width, width, rngs)
        self.prior_flow = Flow(width, recipe.prior_steps, recipe.flow_width, 0, rngs)

    def posterior(self, x: Array) -> FlowPosterior:
        outputs = self.encoder(x)
        base = Normal.from_outputs(outputs[:, self.width :])
        return FlowPosterior(base, self.posterior_flow, context=outputs[:, : self.width])

    def prior(self) -> FlowPrior:
        return FlowPrior(Normal.standard(self.width), self.prior_flow)


@dataclass(frozen=True)
class FlowVae(aezoo.Variational):
    """A VAE with an inverse autoregressive flow for its posterior (Kingma et al., 2016).

    A Gaussian code z_0 passes through affine autoregressive steps, which also read a context from
    the encoder: log q(z | x) = log N(z_0) - sum of log scales. It maximises the evidence lower
    bound. The prior may be an autoregressive flow too (Chen et al., 2017).

    Attributes:
        steps: Those of the posterior's flow.
        prior_steps: Those of the prior's flow. With none, the prior is N(0, I).
        flow_width: The width of each step's two hidden layers.
    """

    model: ClassVar = FlowAutoencoder

    steps: Annotated[int, Ge(0), Le(64)] = 2
    prior_steps: Annotated[int, Ge(0), Le(64)] = 0
    flow_width: aezoo.Count = 128

    @property
    def search_space(self) -> dict[str, object]:
        return super().search_space | {"prior_steps": sorted({self.prior_steps, 0, 2})}
