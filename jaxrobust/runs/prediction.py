"""Classifies a data set with any model, in chunks."""

from typing import Any

import numpy as np

from jaxrobust.data import Dataset
from jaxrobust.model import Model, predictions
from jaxrobust.runs.chunks import Chunk, Run
from jaxrobust.runs.results import Results, accuracy_row
from jaxrobust.runs.stage import Stage


def plan_for(run: Run, model: Model, data: Dataset, cost: float = 1, fewest_waves: int = 1) -> list[np.ndarray]:
    """This host's chunks of a job that takes `cost` runs of `model` for each image."""
    if model.depends_on_batch:
        return run.share(run.batches(data))
    return run.plan(data, cost * model.cost(data.image_shape), fewest_waves)


def classify(run: Run, name: str, model: Model, data: Dataset, keep_scores: bool = False) -> Stage:
    """A stage with each image's "prediction", and its "scores" if asked."""

    def job(chunk: Chunk) -> dict[str, Any]:
        scores = model.scores(chunk.images, chunk.keys)
        return {"prediction": predictions(scores), **({"scores": scores} if keep_scores else {})}

    return run.stage(name, job, data, plan_for(run, model, data))


def predict(model: Model, data: Dataset, *, name: str = "none", run: Run | None = None) -> Results:
    """Each image's prediction and scores, and an accuracy row under `name` if the images have labels."""
    stage = classify(run or Run(), name, model, data, keep_scores=True)
    arrays = {"id": data.ids, "prediction": stage["prediction"], "scores": stage["scores"]}
    if data.labels is None:
        return Results([], arrays, {})
    row = accuracy_row(stage["prediction"] == data.labels, stage.seconds, defense=name)
    return Results([row], {**arrays, "label": data.labels}, {})
