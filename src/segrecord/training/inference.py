"""A model's `predict` as a function from a NumPy batch to NumPy outputs."""

from __future__ import annotations

from collections.abc import Sequence

from mindspore import nn

from segrecord.config import Config
from segrecord.core.errors import ConfigError
from segrecord.evaluation.predicting import Predictor
from segrecord.pipeline.columns import Batch
from segrecord.training import device
from segrecord.training.model_inputs import ModelInputs


def predictor(config: Config, model: nn.Cell, outputs: Sequence[str]) -> Predictor:
    """Puts the model in evaluation mode. `outputs` names what its `predict` must return."""
    complaint = (
        f"to predict, {config.model.name} needs a method predict(batch) that returns {', '.join(outputs)}."
    )
    if not hasattr(model, "predict"):
        raise ConfigError(complaint)
    model.set_train(False)
    inputs, graph = ModelInputs(config, model), device.compiled(model.predict, config)

    def predict(batch: Batch) -> Batch:
        predicted = graph(inputs(batch))
        if not isinstance(predicted, dict) or not set(outputs) <= set(predicted):
            raise ConfigError(complaint)
        return {name: predicted[name].asnumpy() for name in outputs}

    return predict
