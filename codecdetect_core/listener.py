"""A loaded model, with what is worked out once and used for every recording."""

from functools import cache

import numpy as np

from codecdetect_core.audio import Recording
from codecdetect_core.evidence import Chains, Ending, Judge, Opinions
from codecdetect_core.features.detector import DetectorFrontEnd
from codecdetect_core.labels import as_label
from codecdetect_core.models.folder import Model
from codecdetect_core.windows import Window

# More at once would fall out of the processor's cache.
_WINDOWS_AT_ONCE = 8
_TRANSPARENT_KBPS, _DESTRUCTIVE_KBPS = 60, 20
# G.711 at 8 kHz nearly always keeps its 256 values, so their absence speaks against it.
_ODDS_OF_ALTERED_G711 = 0.03
_ODDS_OF_TRACE = 100.0  # short of proof: uncoded audio can have 13 or 14 bits too


class Listener:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.description = model.description
        self.chains = Chains(model.description.classes)
        # The papers' models are baselines, so they get no help from arithmetic.
        self.reads_traces = isinstance(model.description.front_end, DetectorFrontEnd)
        self._judge = cache(lambda ending: Judge(self.chains, self.description.calibration, ending))

    def listen(self, windows: list[Window], sample_rate: int) -> Opinions:
        front_end, log_probs = self.description.front_end, []
        for start in range(0, len(windows), _WINDOWS_AT_ONCE):
            samples = np.stack([window.samples for window in windows[start : start + _WINDOWS_AT_ONCE]])
            if isinstance(front_end, DetectorFrontEnd):
                features = front_end.batch(samples, sample_rate)
            else:
                features = np.stack([front_end.frames(window, sample_rate) for window in samples])
            log_probs.append(self.model.log_probs(features))
        return self.chains.opinions(np.concatenate(log_probs))

    def judge(self, recording: Recording, *, holds_g711: bool, decoders: tuple[str, ...]) -> Judge:
        """One that knows what the header and the sample values have already shown."""
        if holds_g711:
            return self._judge(Ending("g711"))
        if not recording.lossy:
            lacks_g711 = self.reads_traces and recording.sample_rate == 8000
            hints = [("g711", _ODDS_OF_ALTERED_G711)] * lacks_g711 + [(codec, _ODDS_OF_TRACE) for codec in decoders]
            return self._judge(Ending(hints=tuple(hints)))
        kbps = recording.bitrate_kbps or _DESTRUCTIVE_KBPS
        odds = 0.5 if kbps > _TRANSPARENT_KBPS or not self.reads_traces else 1e-4 if kbps < _DESTRUCTIVE_KBPS else 0.02
        return self._judge(Ending(as_label(recording.container_codec), odds))
