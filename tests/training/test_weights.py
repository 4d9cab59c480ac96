from types import SimpleNamespace

import pytest
import torch

from deepspeech_app.checkpoint.contents import describe_model
from deepspeech_app.config.model import BidirectionalConfig, SpectConfig
from deepspeech_app.config.train import Init, PartConfig
from deepspeech_app.errors import SettingError
from deepspeech_app.models.deepspeech.network import DeepSpeech
from deepspeech_app.text.alphabet import Alphabet
from deepspeech_app.training.optimizers import add_gradient_noise, update_moving_average
from deepspeech_app.training.weights import freeze, initialise, load_part
from tests.support.toy_model import Toy

OLD, NEW = Alphabet(("", "a", "b")), Alphabet(("B", "Ü", ""))


def network(width=8):
    return DeepSpeech(BidirectionalConfig(hidden_size=width, hidden_layers=3), SpectConfig(), 3)


def load(ours, theirs, **part):
    contents = describe_model(theirs, OLD, "speech", 1.0) | {"state_dict": theirs.state_dict()}
    load_part(ours, NEW, PartConfig("old.pth", **part), contents)


def test_a_new_alphabet_keeps_the_rows_of_shared_letters():
    ours, theirs = network(), network()
    fresh = ours.output.weight[1].clone()
    load(ours, theirs)
    expected = torch.stack([theirs.output.weight[2], fresh, theirs.output.weight[0]])
    assert ours.output.weight.equal(expected)


def test_a_part_moves_from_its_source_to_its_target_without_the_exclusions():
    ours, theirs = network(), network()
    before = {name: tensor.clone() for name, tensor in ours.state_dict().items()}
    load(ours, theirs, source="rnns.1.rnn", target="rnns.2.rnn", exclude=["*_reverse", "*bias*"])
    changed = {n: t for n, t in ours.state_dict().items() if not t.equal(before[n])}
    assert list(changed) == ["rnns.2.rnn.cell.weight_ih_l0", "rnns.2.rnn.cell.weight_hh_l0"]
    assert changed["rnns.2.rnn.cell.weight_ih_l0"].equal(theirs.rnns[1].rnn.cell.weight_ih_l0)


def test_tensors_of_another_shape_are_skipped_and_listed(caplog):
    ours, theirs = network(), network(width=4)
    load(ours, theirs)
    assert ours.convs[0].conv.weight.equal(theirs.convs[0].conv.weight)
    assert "output.weight ([3, 4] there, [3, 8] here)" in caplog.text


@pytest.mark.parametrize(
    "part", [{"source": "rnn"}, {"exclude": ["rnn"]}, {"source": "rnns", "target": "rnn"}]
)
def test_a_pattern_that_matches_nothing_is_an_error(part):
    with pytest.raises(SettingError, match=r"`rnn` matches nothing.*rnns"):
        load(network(), network(), **part)


@pytest.mark.parametrize(("pattern", "message"), [("conv", "matches nothing"), ("*", "to train")])
def test_freezing_nothing_or_everything_is_an_error(pattern, message):
    with pytest.raises(SettingError, match=message):
        freeze(network(), [pattern])


@pytest.mark.parametrize("init", [init for init in Init if init is not Init.torch])
def test_initialisations_have_their_variance(init):
    model = network(width=64)
    initialise(model, init)
    cell = model.rnns[1].rnn.cell
    expected = 2 / (64 + 256) if "xavier" in init else 2 / 64
    assert cell.weight_ih_l0.var().item() == pytest.approx(expected, rel=0.1)
    assert not cell.bias_ih_l0.any()


def test_the_moving_average_follows_its_decay():
    average, model = (Toy(SimpleNamespace(batch_norm=True), SpectConfig(), 3) for _ in range(2))
    model.norm.num_batches_tracked += 7
    model.norm.running_mean += 10
    update_moving_average(average, model, 0.9, step=1000)
    assert average.norm.running_mean[0].item() == pytest.approx(1)
    assert average.norm.num_batches_tracked == 7


def test_gradient_noise_fades():
    model = torch.nn.Linear(300, 300)
    model.weight.grad = torch.zeros(300, 300)
    add_gradient_noise(model, 2.0, step=99)
    assert model.weight.grad.var().item() == pytest.approx(4 / 100**0.55, rel=0.05)
