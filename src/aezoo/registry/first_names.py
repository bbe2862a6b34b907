"""The names that 0.1.0 had. No plugin can take one, and a user's plugin wins any other.

So this list never grows: a built-in name that is added later cannot break a user's plugin.
"""

_NAMES = {
    "models": """
        autoencoder autoencoder-30 autoencoder-bank class-autoencoder code-mixture contractive-ae
        conv-ae conv-denoiser conv-encoder conv-maps conv-mixture denoiser embed2 embedder gradients
        greedy-sae local logistic mirror mixture mlp nearest-neighbour neighbours pca pca2
        residual-bank sae sae1 sae2 softmax sparse-ae subspace subspace-bank tuned-autoencoder
        tuned-bank vae vae-bank vq-vae
    """,
    "combinations": """
        ae-30 autoencoder classic contractive-ae conv-ae denoise-conv denoise-mlp embed-direct
        embed-neighbours embed-stacked embed-tuned logistic mlp nearest-neighbour pca pca-2d quick
        references residual residual-ae residual-ae-tuned residual-conv residual-gradients
        residual-gradients-svd residual-local residual-mixture residual-svd residual-vae
        sae-classifier sae-layer1 sae-layer2 sae-layer3 sae-reconstruct sparse-ae sparse-softmax vae
        vq-vae zoo
    """,
    "datasets": "digits fashion-mnist kmnist mnist",
    "metrics": """
        accuracy balanced_accuracy binary_accuracy cluster_ari fit_seconds knn_accuracy macro_f1
        one_class_auroc open_set_auroc parameters predict_seconds psnr reconstruction_bce
        reconstruction_mse trustworthiness uniformity
    """,
    "tasks": "classify embed reconstruct",
}


def is_first_name(kind: str, name: str) -> bool:
    """Recipes share their names with models, as suites do with combinations."""
    return name in _NAMES.get("models" if kind == "recipes" else kind, "").split()
