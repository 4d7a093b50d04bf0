"""The labels, and the ways that people spell them."""

import difflib
import re
from collections.abc import Sequence

from codecdetect_core.errors import CodecDetectError

PCM = "pcm"
UNKNOWN = "unknown"
NO_SPEECH = "no_speech"

# label: its usual name, then other spellings
_NAMES = {
    PCM: ("uncoded PCM", "none", "linear", "lpcm", "l16", "slin", "uncoded"),
    "g711": ("G.711", "pcmu", "pcma", "ulaw", "mulaw", "µ-law", "alaw", "g711u", "g711a", "g711ulaw", "g711mulaw",
             "g711µlaw", "g711alaw", "pcm_mulaw", "pcm_alaw"),
    "g722": ("G.722",),
    "g723_1": ("G.723.1", "g723"),
    "g726": ("G.726", "g721"),
    "g729": ("G.729", "g729a", "g729b", "g729ab"),
    "gsm_fr": ("GSM full rate", "gsm", "gsm610", "gsm0610", "wav49"),
    "amr_nb": ("AMR-NB", "amr", "gsm-amr", "gsm-efr", "efr"),
    "amr_wb": ("AMR-WB", "g722.2"),
    "speex": ("Speex", "spx"),
    "opus": ("Opus",),
    "mp3": ("MP3", "mpeg layer 3"),
    "aac": ("AAC", "aac-lc", "he-aac"),
    "vorbis": ("Vorbis", "ogg vorbis"),
    "codec2": ("Codec 2",),
    "ima_adpcm": ("IMA ADPCM", "ima", "dvi4", "adpcm_ima_wav"),
    UNKNOWN: ("an unknown codec", "other"),
}  # fmt: skip
LABELS = tuple(_NAMES)


def squash(spelling: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", spelling.casefold())


_BY_SPELLING = {squash(spelling): label for label, names in _NAMES.items() for spelling in (label, *names)}


def display_name(label: str) -> str:
    """`G.729` for `g729`. Anything that is no label stays as it is."""
    return _NAMES.get(label, (label,))[0]


def parse_label(spelling: str) -> str:
    """The label that `G.729`, `PCMU` or `AMR-NB` stands for."""
    if label := _BY_SPELLING.get(squash(spelling)):
        return label
    close = difflib.get_close_matches(squash(spelling), _BY_SPELLING, n=1)
    hint = f"Did you mean {_BY_SPELLING[close[0]]}?" if close else f"The labels are {', '.join(LABELS)}."
    raise CodecDetectError(f"{spelling!r} is not a codec label. {hint}")


def parse_chain(spelling: str) -> list[str]:
    """The labels in `AMR > G.711`, `amr_nb,g711` or `[amr_nb, g711]`, oldest first."""
    return [parse_label(step) for step in re.split(r"[>→,;+|]", spelling) if squash(step)]


def visible_chain(steps: list[str]) -> list[str]:
    """What a history shows as: `pcm` is no step, and any later codec erases G.711's trace."""
    lossy = [step for step in steps if step != PCM]
    return [step for step in lossy[:-1] if step != "g711"] + lossy[-1:]


def as_label(encoding: str) -> str:
    return encoding if encoding in LABELS else UNKNOWN


def with_last(chain: Sequence[str], encoding: str) -> list[str]:
    """`chain`, made to end with a file's own lossy encoding if it doesn't already."""
    last = as_label(encoding)
    return list(chain) if last in chain[-1:] else visible_chain([*chain, last])
