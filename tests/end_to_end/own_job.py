"""Someone's own executor and persistor, which know nothing of encryption."""

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, MetaKey, from_shareable
from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.model import make_model_learnable
from nvflare.app_common.abstract.model_persistor import ModelPersistor

STEPS = {"a": (1, 10.0), "b": (3, 1e6)}  # Each site's weight, and what its training adds.


class Adder(Executor):
    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        weights = from_shareable(shareable).data["w"]
        np.save("received.npy", weights)
        steps, change = STEPS[fl_ctx.get_identity_name()]
        return DXO(DataKind.WEIGHTS, {"w": weights + change}, {MetaKey.NUM_STEPS_CURRENT_ROUND: steps}).to_shareable()


class Ones(ModelPersistor):
    def load_model(self, fl_ctx):
        return make_model_learnable({"w": np.ones((5, 5), np.float32)}, {})

    def save_model(self, model, fl_ctx):
        assert "w" not in model["weights"]
