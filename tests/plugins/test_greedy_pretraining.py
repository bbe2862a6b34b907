import jax
import numpy as np
from flax import nnx

import aezoo
from aezoo.registry import Registry
from aezoo_plugins.greedy_sae import Layer


def test_the_stack_from_scratch_differs_from_the_pretrained_one_only_in_its_start():
    registry, spec = Registry.load(), aezoo.Spec((6,), (6,), 3)
    pair = [registry.combination(name) for name in ("sae-pretrained", "sae-scratch")]
    (pretrained, head), (scratch, same_head) = (each.recipes.values() for each in pair)
    assert (head, pair[0].fine_tune) == (same_head, pair[1].fine_tune)
    assert (pretrained.pretrain, scratch.pretrain) == (True, False)
    assert not aezoo.uses_labels(pretrained)
    shapes = [
        jax.tree.map(np.shape, nnx.state(nnx.eval_shape(lambda s=s: s.build(spec, nnx.Rngs(0)))))
        for s in (pretrained, scratch)
    ]
    assert shapes[0] == shapes[1]


def test_masking_zeroes_its_share_of_a_layers_inputs_and_keeps_their_mean():
    recipe, x = Layer(1, 0.0, 1.0, masking=0.75), np.ones((4000, 1), np.float32)
    layer = recipe.build(aezoo.Spec((1,), (1,)), nnx.Rngs(0))
    layer.encode = layer.decoder = lambda x: x
    losses = np.asarray(layer.loss(aezoo.Batch(x, None, 0 * x), nnx.Rngs(0)))
    of_four = aezoo.reconstruction_loss(4 * x[:1], 0 * x[:1], False)[0]
    assert set(losses.tolist()) == {0, float(of_four)}
    assert abs(np.mean(losses == 0) - 0.75) < 0.03
