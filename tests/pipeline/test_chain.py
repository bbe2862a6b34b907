from pathlib import Path

import jax
import numpy as np

import aezoo


def test_the_traceable_function_gives_the_stages_answers(blobs):
    Path("registry.toml").write_text(
        'combinations.all = { encoder = "pca2", decoder = "pca2", classifier = "logistic" }'
    )
    chain, x = aezoo.fit(blobs, "all").fitted.chain, blobs[0].astype(np.float32)
    function = jax.jit(chain.traceable().class_scores)
    np.testing.assert_allclose(function(x), chain.class_scores(x), atol=1e-4)
