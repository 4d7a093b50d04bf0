import numpy as np
import pytest
import torch

from codecdetect_core.models.pitch_remover import PitchRemover


@pytest.mark.parametrize("period", [20, 47, 80, 133, 159])
def test_only_what_is_new_remains(period):
    residual = np.resize(np.random.default_rng(period).standard_normal(period), 800).astype(np.float32)
    residual[750] += 4
    left = PitchRemover()(torch.from_numpy(residual)[None])[0].numpy()
    assert left[160:720].std() < 0.1 and np.abs(left[720:]).argmax() == 30
