"""The task "disentangle": giving each true factor of the data a coordinate of the code."""

import numpy as np

from aezoo.errors import Unsuitable
from aezoo.metrics import Score, disentanglement
from aezoo.tasks.experiment import Arrays, Experiment, Outputs
from aezoo.tasks.thumbnails import thumbnails

_LEAST_ROWS = 50
_WIDEST, _WIDEST_FOR_FORESTS = 1024, 256
_TRAVERSED, _STEPS = 8, 8


class Disentangle:
    """Let each coordinate of the last code follow one factor, and each factor one coordinate."""

    ranked_by = ("mig",)

    def per_row(self, outputs: Outputs) -> Arrays:
        if outputs.factors is None:
            raise Unsuitable("the data has no factors")
        if outputs.codes is None:
            raise Unsuitable("it has no encoder")
        if outputs.codes.shape[1] > _WIDEST:
            raise Unsuitable(f"it is for codes at most {_WIDEST:,} wide")
        return {"codes": outputs.codes, "factors": outputs.factors}

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Score | str]:
        codes, factors = rows["codes"], rows["factors"]
        factors = factors[:, np.ptp(factors, axis=0) > 0]
        if len(codes) < _LEAST_ROWS or not factors.size:
            raise Unsuitable(f"it needs {_LEAST_ROWS} test rows, and a factor that varies in them")
        found: dict[str, Score | str] = {
            "mig": disentanglement.mutual_information_gap(codes, factors),
            "dci": f"it needs two factors, and a code at most {_WIDEST_FOR_FORESTS} wide",
        }
        if factors.shape[1] > 1 and codes.shape[1] <= _WIDEST_FOR_FORESTS:
            found["dci"] = disentanglement.dci(disentanglement.importances(codes, factors))
        return found

    def figures(self, outputs: Outputs, rows: Arrays) -> Arrays:
        """Latent traversals: a central row, decoded as each coordinate alone crosses its range."""
        fitted, codes, factors = outputs.experiment.fitted, rows["codes"], rows["factors"]
        if not fitted.chain.decoder:
            return {}
        moved = np.argsort(-codes.var(axis=0), kind="stable")[:_TRAVERSED]
        central = np.abs(codes - np.median(codes, axis=0)).sum(axis=1).argmin(keepdims=True)
        start = fitted.chain.encode(outputs.take(central).x)
        paths = np.tile(start.ravel(), (len(moved), _STEPS, 1))
        for path, coordinate in zip(paths, moved, strict=True):
            low, high = np.percentile(codes[:, coordinate], [1, 99])
            path[:, coordinate] = np.linspace(low, high, _STEPS)
        decoded = fitted.chain.decode(paths.reshape(-1, *start.shape[1:]))
        decoded = decoded.reshape(len(moved), _STEPS, *decoded.shape[1:])
        told = disentanglement.mutual_information(codes[:, moved], factors).argmax(axis=1)
        traversed = np.stack([moved, told], axis=1)
        return thumbnails(fitted.preparation, traversals=decoded) | {"traversed": traversed}
