"""A loaded model, with what is worked out once and used for every recording."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from codecdetect_core.audio import Recording
from codecdetect_core.evidence import Chains, Ending, Floats, Judge, Opinions
from codecdetect_core.features.detector import DetectorFrontEnd
from codecdetect_core.labels import as_label
from codecdetect_core.models.folder import Model

# More at once would fall out of the processor's cache.
_SECONDS_AT_ONCE = 5
_TRANSPARENT_KBPS, _DESTRUCTIVE_KBPS = 60, 20
# G.711 at 8 kHz nearly always keeps its 256 values, so their absence speaks against it.
_ODDS_OF_ALTERED_G711 = 0.03
# These always leave a trace, until the samples are touched. By sound alone, any other ADPCM is much like them.
_ADPCM, _ODDS_OF_NO_TRACE = ("g726", "ima_adpcm"), 0.2
_ODDS_OF_TRACE = 100.0  # short of proof: uncoded audio can have 13 or 14 bits too


class Listener:
    def __init__(self, model: Model, chains: Chains | None = None) -> None:
        self.model = model
        self.description = model.description
        self.chains = chains or Chains(model.description.classes)
        # The papers' models are baselines, so they get no help from arithmetic.
        self.reads_traces = isinstance(model.description.front_end, DetectorFrontEnd)
        self.judge = cache(lambda ending: Judge(self.chains, self.description.calibration, ending))

    def listen(self, windows: Sequence[Floats], sample_rate: int) -> Opinions:
        front_end, log_probs = self.description.front_end, []
        at_once = max(1, round(_SECONDS_AT_ONCE / self.description.window_s))
        for start in range(0, len(windows), at_once):
            samples = np.array(windows[start : start + at_once])
            if isinstance(front_end, DetectorFrontEnd):
                features = front_end.batch(samples, sample_rate)
            else:
                features = np.stack([front_end.frames(window, sample_rate) for window in samples])
            log_probs.append(self.model.log_probs(features))
        return self.chains.opinions(np.concatenate(log_probs))

    def ending(self, recording: Recording, *, holds_g711: bool, decoders: tuple[str, ...]) -> Ending:
        """What the header and the sample values have already shown."""
        if holds_g711:
            return Ending("g711")
        if not recording.lossy:
            lacks_g711 = self.reads_traces and recording.sample_rate == 8000
            hints = [("g711", _ODDS_OF_ALTERED_G711)] * lacks_g711 + [(codec, _ODDS_OF_TRACE) for codec in decoders]
            missing = [codec for codec in _ADPCM if codec not in decoders and self.reads_traces]
            return Ending(hints=(*hints, *((codec, _ODDS_OF_NO_TRACE) for codec in missing)))
        kbps = recording.bitrate_kbps or _DESTRUCTIVE_KBPS
        odds = 0.5 if kbps > _TRANSPARENT_KBPS or not self.reads_traces else 1e-4 if kbps < _DESTRUCTIVE_KBPS else 0.02
        return Ending(as_label(recording.container_codec), odds)
