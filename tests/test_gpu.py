"""What can only be checked on a GPU. `make gpu` runs these, and then the benchmarks."""

import numpy as np
import pytest
import torch
from fastai.callback.core import Callback

import medlit
from medlit.methods.registry import METHODS

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.parametrize("method", METHODS),
]


def test_it_trains_in_mixed_precision_with_no_host_sync(scans, tiny, method):
    class Strict(Callback):
        def before_batch(self):
            torch.cuda.set_sync_debug_mode("error" if self.training and self.iter > 0 else "default")

    learn, kinds = medlit.learner(scans, method=method, **tiny), set()
    learn.model.backbone.net.conv1.register_forward_hook(lambda module, inputs, output: kinds.add(output.dtype))
    learn.remove_cbs([cb for cb in learn.cbs if cb.name in ("recorder", "progress")])
    try:
        learn.fit(1, cbs=Strict() if torch.cuda.is_bf16_supported(including_emulation=False) else None)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert learn.dls.train.resident.is_cuda and kinds in ({torch.bfloat16}, {torch.float16})


def test_its_run_predicts_what_it_stored(scans, tiny, tmp_path, method):
    stored = medlit.train(scans, tmp_path, method=method, **tiny).predictions
    assert np.isclose(medlit.predict(tmp_path, scans / stored.file[0]).confidence[0], stored.confidence[0], atol=1e-4)
