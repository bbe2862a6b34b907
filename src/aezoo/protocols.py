"""The roles that a model can play, and its further abilities.

    samples -> encoders -> (decoder) -> classifier or detector

A model is a Flax NNX module. It plays a role by having the role's method, and inherits nothing.
Every method takes a batch of rows, is traced by `jax.jit`, and treats each row by itself.

An outside model is any other object with such methods, which then take and give NumPy arrays. It
is measured like any other, and never saved.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    NamedTuple,
    Protocol,
    Self,
    TypeAlias,
    runtime_checkable,
)

if TYPE_CHECKING:
    import numpy as np
    import optax
    from flax import nnx
    from jax import Array

Loss: TypeAlias = "Array | dict[str, Array]"
"""One loss a row, of shape (n,); or its parts by name, each of that shape."""


@runtime_checkable
class Encoder(Protocol):
    """A model that maps samples to codes."""

    def encode(self, x: Array) -> Array:
        """(n, *sample) -> (n, *code)"""


@runtime_checkable
class Decoder(Protocol):
    """A model that maps codes to samples."""

    def decode(self, z: Array) -> Array:
        """(n, *code) -> (n, *sample), in the samples' own range."""


@runtime_checkable
class Classifier(Protocol):
    """A model that scores each class."""

    def class_scores(self, x: Array) -> Array:
        """(n, *own input) -> (n, classes). The highest score wins."""


@runtime_checkable
class Detector(Protocol):
    """A model that is fitted on normal rows, and scores how strange a row is."""

    def anomaly_scores(self, x: Array) -> Array:
        """(n, *own input) -> (n,). Higher is stranger."""


@runtime_checkable
class Localiser(Protocol):
    """A detector, or a classifier that scores novelty, which can say where a picture is strange."""

    def anomaly_map(self, x: Array) -> Array:
        """(n, *own input) -> (n, rows, columns): an even grid over the picture.

        It is on the scale of the anomaly scores, or of the novelty under the best class.
        """


@runtime_checkable
class RelevanceMapper(Protocol):
    """An encoder of pictures that can say which regions a part of its code comes from."""

    def relevance_map(self, x: Array, direction: Array) -> Array:
        """(n, *sample), (n, *code) -> (n, rows, columns): an even grid over the picture.

        Its mean is the code's product with `direction`, and it is high where a region adds to that.
        """


@runtime_checkable
class Trainable(Protocol):
    """A model that the training loop can train."""

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Loss:
        """(n,) losses, one a row; or a dict of such parts, which are summed and each get a curve.

        `rngs` is fresh at each step, and has a stream of any name.
        """


@runtime_checkable
class Monitored(Protocol):
    """A `Trainable` model with training curves that are no parts of its loss."""

    def monitored(self, batch: Batch, rngs: nnx.Rngs) -> dict[str, Array]:
        """(n,) values by name. Each gets a curve, in place of any part of the loss of that name.

        It is given what `loss` is given at each step, and nothing is trained by it.
        """


class Objective(NamedTuple):
    """Some parts of a model's loss, which train some of its parameters with their own optimiser.

    Attributes:
        parts: The name of a part of `loss`, or several names. Their sum is lowered.
        trains: A submodule or `nnx.Param` of the model, or a list of them.
        optimizer: If None, it is the main objective's, with a state of its own. The training's
            schedule applies to either.
        shared: Whether the main objective moves these parameters too.
    """

    parts: str | Sequence[str]
    trains: Any
    optimizer: optax.GradientTransformation | None = None
    shared: bool = False


@runtime_checkable
class MultiObjective(Protocol):
    """A `Trainable` model with more than one objective, such as an adversarial autoencoder."""

    def objectives(self) -> Sequence[Objective]:
        """The objectives beside the main one, which keeps all other parts and parameters.

        On each batch the main objective takes a step, and then each of these in turn. Early
        stopping watches the main one. It is not traced, and depends on the settings alone.
        """


@runtime_checkable
class Probabilistic(Protocol):
    """A classifier that gives probabilities."""

    def class_probabilities(self, x: Array) -> Array:
        """(n, *own input) -> (n, classes), each in [0, 1]."""


@runtime_checkable
class ClassReconstructor(Protocol):
    """A classifier that can show why a class won."""

    def reconstruct_by_class(self, x: Array) -> Array:
        """(n, *own input) -> (n, classes, *own input): the row as each class would draw it."""


@runtime_checkable
class NoveltyScorer(Protocol):
    """A classifier that can reject rows of no known class."""

    def class_novelty(self, x: Array) -> Array:
        """(n, *own input) -> (n, classes): how unlike each class the row is, on one scale for all.

        It owes nothing to the other classes or to priors, and grows without bound far from the
        class in any direction.
        """


@runtime_checkable
class Growable(Protocol):
    """A classifier made of one independent model a class. Its recipe is a `Refitter`.

    Neither method is traced, changes its arguments, or moves any class's scores by a single bit.
    """

    def select(self, classes: Sequence[int]) -> Self:
        """A model of only these classes, in this order."""

    def extend(self, other: Self) -> Self:
        """A model of this one's classes and then `other`'s, which `refit` made from this one."""


@runtime_checkable
class Mergeable(Protocol):
    """A `Growable` model whose classes can learn further rows, without the earlier ones."""

    def merge(self, other: Self) -> Self:
        """A model that is as if fitted on this one's rows and on `other`'s. Not traced.

        `other` has the same classes, and `refit` made it from this one. The result should be about
        as large as a fit to all the rows, however often it is merged again.
        """


@runtime_checkable
class RowDrawer(Protocol):
    """A detector that can make up normal rows, to stand in for those that it has not kept."""

    def draw_rows(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, *own input) float32. Not traced."""


@runtime_checkable
class ModeKeeper(RowDrawer, Protocol):
    """A `Mergeable` detector that can keep a new way of being normal apart from the earlier."""

    def novelty_by_mode(self, x: Array) -> Array:
        """(batch, *own input) -> (batch, modes), of which `class_novelty` is the least."""

    def draw_rows(
        self, count: int, rng: np.random.Generator, mode: int | None = None
    ) -> np.ndarray:
        """As for a `RowDrawer`: from one `mode`, or else from each in proportion."""

    def with_mode(self, other: Self, allowance: float) -> Self:
        """A detector with `other` as its last mode, whose novelty is less by `allowance`.

        `refit` made `other` from this one. Not traced.
        """


@runtime_checkable
class FaultDescriber(Protocol):
    """A detector whose input is too large to compare with confirmed faults as it is."""

    def fault_features(self, x: Array) -> Array:
        """(batch, *own input) -> (batch, features) that say what is strangest in each sample."""


@runtime_checkable
class Marginaliser(Protocol):
    """A classifier or detector that reads a table's empty cells as unknown, with none filled in.

    Where it is a combination's only stage, `x` has NaN on every feature of an empty cell or a new
    category, in `fit` too.
    """

    def for_gaps(self, missing: np.ndarray) -> Self:
        """This model, with methods that take rows that have NaN where `missing` is true.

        `missing` is (n, features). It is not traced, so it can set the size of the computation.
        """

    def impute(self, x: Array) -> Array:
        """(n, features) -> (n, features): each NaN's expected value, given the rest of its row."""


@runtime_checkable
class NumpyRunner(Protocol):
    """A model with methods that also take NumPy rows, and so can answer without being compiled."""

    def runs_in_numpy(self, method: str, x: np.ndarray) -> bool:
        """Whether to call `method` on these rows as they are, with any gaps. Not traced."""


@runtime_checkable
class PriorWeighted(Protocol):
    """A classifier whose scores include class priors, which the user may then replace."""

    def class_log_priors(self) -> np.ndarray:
        """(classes,) the term of `class_scores` that comes from the classes' sizes. Not traced."""


@runtime_checkable
class Discloser(Protocol):
    """A model that knows when saving it would reveal training rows."""

    def disclosures(self, classes: Sequence[str]) -> list[str]:
        """Sentences that warn of training rows which this model's arrays give away."""


@runtime_checkable
class Sampler(Protocol):
    """A generative model."""

    def sample(self, n: int, *, key: Array) -> Array:
        """(n, *sample) new samples, whose randomness all comes from `key`."""


@runtime_checkable
class AutoencoderBank(Protocol):
    """A classifier with an autoencoder for each class, and so with samples of each class."""

    def class_autoencoder(self, label: int) -> nnx.Module:
        """This class's own model: an `Encoder` and `Decoder`, or a `Sampler`. Not traced."""


@runtime_checkable
class LatentVariableModel(Protocol):
    """A generative model whose likelihood can be estimated by importance sampling."""

    def observation_model(self) -> str:
        """The family of p(x | z): "bernoulli" for rows of 0s and 1s, or "gaussian". Not traced."""

    def log_weights(self, x: Array, draws: int, *, key: Array) -> Array:
        """(n, *sample) -> (draws, n): log p(x, z) - log q(z | x) in nats, for z drawn from q.

        The mean of their exponentials is an unbiased estimate of p(x).
        """


@runtime_checkable
class VariationalEncoder(Protocol):
    """An encoder with a distribution over each row's code, and so with a rate."""

    def posterior(self, x: Array) -> Any:
        """q(z | x) for each row: an `aezoo.Normal`, or any other `aezoo.networks.Posterior`."""

    def prior(self) -> Any:
        """p(z): an `aezoo.Normal`, or any other `aezoo.networks.Prior`."""


@runtime_checkable
class Quantiser(Protocol):
    """An encoder whose code is decided by a few choices among entries, and so has a rate."""

    def code_indices(self, x: Array) -> Array:
        """(n, *sample) -> (n, slots): the entry that each slot chose, counted from 0."""

    def codebook_size(self) -> int:
        """How many entries a slot chooses among. Not traced."""


@runtime_checkable
class ParameterCounter(Protocol):
    """An outside model that can say how large it is."""

    def parameter_count(self) -> int | None:
        """How many stored numbers its answers depend on, or None if that is not known."""


class Batch(NamedTuple):
    """Rows of data: JAX arrays in a model's `loss`, and NumPy arrays in a recipe's `fit`.

    A recipe that declares `reads_in_batches` may get pictures that are converted only on demand.
    """

    x: Any
    """(n, *input_shape) float32."""
    y: Any
    """(n,) class indices, or None for a recipe that uses no labels."""
    target: Any
    """(n, *target_shape): what a decoder should produce. It is `x`, except for a lone decoder."""

    def take(self, rows: Any) -> Batch:
        """The rows that an index array, a mask or a slice picks."""
        x = self.x[rows]
        y = None if self.y is None else self.y[rows]
        return Batch(x, y, x if self.target is self.x else self.target[rows])
