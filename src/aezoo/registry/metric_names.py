"""The names of the built-in metrics, which `aezoo list` shows."""

BUILT_IN_METRICS = (
    *("accuracy", "balanced_accuracy", "binary_accuracy", "macro_f1", "roc_auc", "log_loss"),
    *("one_class_auroc", "open_set_auroc"),
    *("anomaly_auroc", "anomaly_ap", "pixel_auroc"),
    *("reconstruction_mse", "reconstruction_bce", "psnr"),
    *("knn_accuracy", "linear_accuracy", "trustworthiness", "uniformity", "cluster_ari"),
    *("nll", "negative_elbo"),
    *("frechet_distance", "sample_precision", "sample_recall", "copied_share"),
    *("fit_seconds", "compile_seconds", "predict_seconds", "parameters"),
)
