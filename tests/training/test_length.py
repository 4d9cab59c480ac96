import numpy as np
import torch

from deepspeech_app.config.model import BidirectionalConfig, UnidirectionalConfig
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.training.sizing import auto_epochs


def test_the_unidirectional_demo_trains_for_longer_than_the_bidirectional_one():
    both_ways, one_way = (
        auto_epochs(TrainConfig(model=model), np.ones(600), torch.device("cpu"))
        for model in (BidirectionalConfig(), UnidirectionalConfig())
    )
    assert one_way == 1.5 * both_ways
