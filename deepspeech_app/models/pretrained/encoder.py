"""What the families of pretrained encoders share.

transformers supplies the layers and the weights. Each family runs them in its own `hidden_states`,
so that padding changes no output.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from deepspeech_app.config.train import Precision
from deepspeech_app.models.device import HALF_TYPES, autocast
from deepspeech_app.models.features import Count
from deepspeech_app.models.frozen_linear import frozen_linear
from deepspeech_app.models.pretrained import hub
from deepspeech_app.models.pretrained.published import Published


class Encoder(nn.Module, ABC):
    """Gives the outputs of chosen layers, side by side. The layers above those are not built."""

    depth_key: str  # in the published config
    useful_depth = 1.0  # the share of the layers, from the bottom, that may suit recognition
    # The layers to read if no probe chooses, as shares of the depth. The last suits a language
    # that the encoder knows, and a middle one any other.
    usual_depths: tuple[float, ...] = (0.6, 1.0)
    frame_samples: int
    layers: Any
    recomputes_activations = False
    published_output: tuple[Tensor, Tensor]  # a CTC model's weight and bias, if it was just loaded

    def __init__(self, settings: dict[str, Any], outputs: list[int]) -> None:
        """`settings` must come from `network_settings`, which leaves out the unsafe ones."""
        super().__init__()
        self.outputs = outputs
        self.depth = settings[self.depth_key]
        settings = settings | {self.depth_key: max(outputs)}
        if settings["model_type"] not in ("wavlm", "wav2vec2-bert"):  # they have no use for it
            settings["attn_implementation"] = "sdpa"
        self.settings = hub.transformers().AutoConfig.for_model(**settings)
        self._prepared: dict[torch.dtype, dict[nn.Linear, Callable[[Tensor], Tensor]]] = {}
        self.width = self.settings.hidden_size * len(outputs)

    @abstractmethod
    def output_frames(self, samples: Count) -> Count:
        """The number of frames in a clip of this length."""

    @abstractmethod
    def hidden_states(self, waveforms: Tensor, lengths: Tensor, keep: Any) -> Iterator[Tensor]:
        """Each layer's output. `keep` is 1, or zero at the frames that SpecAugment masks."""

    def forward(self, waveforms: Tensor, lengths: Tensor, keep: Tensor | int = 1) -> Tensor:
        """[batch, samples] to [batch, frames, width]."""
        states = enumerate(self.hidden_states(waveforms, lengths, keep), 1)
        return torch.cat([x for number, x in states if number in self.outputs], dim=2)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def _published_network(self, origin: Published | None) -> Any:
        """transformers' network, without any CTC layer, which is kept aside."""
        library = hub.transformers()
        config = copy.deepcopy(self.settings)
        if not origin:
            return library.AutoModel.from_config(config)
        if not origin.has_ctc_layer:
            return origin.source.load_weights(library.AutoModel, config)
        if origin.uses_adapter:  # its file is refused unless every layer is there
            config.num_hidden_layers = self.depth
        whole = origin.source.load_weights(library.AutoModelForCTC, config)
        if origin.uses_adapter:
            origin.source.load_adapter(whole, str(origin.language))
        self.published_output = whole.lm_head.weight.detach(), whole.lm_head.bias.detach()
        return whole.base_model

    def _run(self, layer: nn.Module, *inputs: Tensor | None) -> Any:
        if self.recomputes_activations and torch.is_grad_enabled():
            return checkpoint(layer, *inputs, use_reentrant=False)
        return layer(*inputs)

    @torch.no_grad()
    def forward_frozen(self, waveforms: Tensor, lengths: Tensor, precision: Precision) -> Tensor:
        """Run it faster, with weights that are prepared once. The residual sums stay in fp32."""
        dtype = HALF_TYPES.get(precision, torch.float32)
        if dtype not in self._prepared:
            linears = [each for each in self.layers.modules() if isinstance(each, nn.Linear)]
            self._prepared[dtype] = {layer: frozen_linear(layer, dtype) for layer in linears}
        try:
            for layer, forward in self._prepared[dtype].items():
                vars(layer)["forward"] = forward
            with autocast(waveforms.device, precision):
                x: Tensor = self(waveforms, lengths)
            return x
        finally:
            for layer in self._prepared[dtype]:
                vars(layer).pop("forward", None)


def attention_bias(allowed: Tensor) -> Tensor:
    """[batch, queries, keys] to what attention adds to its scores."""
    return torch.where(allowed, 0.0, -1e4)[:, None]


def frames_within(samples: Count, window: int, hop: int) -> Count:
    """The windows that fit in a clip. A clip that is shorter than one still gives a frame."""
    extra = samples - window
    at_least_zero = (extra + abs(extra)) // 2  # in a form that serves numbers and tensors
    frames: Count = at_least_zero // hop + 1
    return frames
