"""Builds the recordings that the detector is scored on, from one split of a speech and a noise manifest."""

import itertools
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from codecdetect_core.channel import sounds
from codecdetect_core.channel.condition import Condition
from codecdetect_core.channel.history import History, draw_history
from codecdetect_core.channel.simulate import simulate
from codecdetect_core.codecs.choice import pick
from codecdetect_core.codecs.trips import Samples, fit_length, resample, to_int16
from codecdetect_core.labels import LABELS
from codecdetect_core.settings import digest
from codecdetect_jobs.corpus import load_noise
from codecdetect_jobs.tables import iter_rows

RATE = 16000
# How a call is stored: the file's suffix, ffmpeg's arguments, and the codec that this adds to the chain.
STORAGE = {
    "G.711 WAV": ("wav", "-c:a pcm_mulaw", "g711"),
    "MP3": ("mp3", "-c:a libmp3lame -b:a 32k", "mp3"),
    "GSM WAV": ("wav", "-c:a libgsm_ms", "gsm_fr"),
    "PCM WAV": ("wav", "-c:a pcm_s16le", None),
    "FLAC": ("flac", "-c:a flac", None),
    "Opus": ("opus", "-c:a libopus -b:a 24k", "opus"),
    "M4A": ("m4a", "-c:a aac -aac_coder fast -b:a 24k", "aac"),
}


def _amr(kbps: float) -> dict[str, Any]:
    return {"codec": "amr_nb", "bitrate_kbps": kbps}


def _narrow(codec: str, **settings: Any) -> dict[str, Any]:
    return {"codec": codec, "sample_rate": 8000, **settings}


THESIS = ["g711", "g723_1", "g729", _amr(12.2), _narrow("mp3", bitrate_kbps=8), _narrow("speex")]
SHARMA = [["pcm"], ["g711"], ["gsm_fr"], ["gsm_fr", "g711", "gsm_fr"], [_narrow("mp3", bitrate_kbps=16)]]
SHARMA += [[_amr(kbps)] for kbps in (4.75, 5.9, 7.4, 12.2)]
LOW_RATE = [{"codec": "amr_nb", "dtx": 0.3}, {"codec": "g729", "dtx": 0.3}, "g723_1", "gsm_fr", _narrow("speex")]
CALL_CODECS = [*LOW_RATE, {"codec": "opus", "bitrate_kbps": [12, 16, 24]}]
LEFT_OUT = ["ac3", "sbc", "cvsd", "nellymoser", "adx", "dfpwm"]
SNRS_DB = (15, 10, 5, 0, -5)
LINE_NOISE = {"kinds": ["hiss", "air_conditioner", "cafe"], "snr_db": [25, 35, 45]}


@dataclass
class Case:
    samples: Samples
    sample_rate: int
    truth: dict[str, Any]
    storages: list[str] = field(default_factory=list)  # none: kept as decoded samples


class Maker:
    def __init__(self, data: Path, split: str, name: str) -> None:
        self.rng = np.random.default_rng(int(digest([split, name]), 16))
        rows = [row for row in iter_rows(data / "speech/manifest.csv") if row["split"] == split]
        self.voices = [resample(*soundfile.read(row["path"], dtype="float32"), RATE) for row in rows]
        self.noise = load_noise(str(data / "noise/manifest.csv"), split, {"car", "babble", *LINE_NOISE["kinds"]})

    def speech(self, seconds: float, voice: Samples | None = None) -> Samples:
        voice = pick(self.voices, self.rng) if voice is None else voice
        length = round(seconds * RATE)
        return np.resize(
            voice[self.rng.integers(max(1, len(voice) - length)) :] if length < len(voice) else voice, length
        )

    def turns(self, seconds: float) -> np.ndarray:
        """Which of two parties is talking at each sample; 2 is a pause."""
        lengths = self.rng.uniform([1.5, 0.2, 1.5, 0.2], [7, 1, 7, 1], (int(seconds), 4)).ravel()
        return np.repeat(np.resize([0, 2, 1, 2], len(lengths)), (lengths * RATE).astype(int))[: round(seconds * RATE)]

    def history(self, chain: list[Any], **settings: Any) -> History:
        """The source's band edge and level always vary."""
        settings = {"name": "", "filter": 0.8, "level_db": (-32, -20), "chain": chain} | settings
        return draw_history(Condition(**settings), self.rng)

    def code(self, speech: list[Samples], histories: list[History], to_rate: int | None = None) -> list[Samples]:
        coded = simulate([(each, RATE) for each in speech], histories, self.noise)
        rates = [history.handled[-1].sample_rate for history in histories]
        return [
            fit_length(resample(samples, rate, to_rate or rate), len(source) * (to_rate or rate) // RATE)
            for source, samples, rate in zip(speech, coded, rates, strict=True)
        ]


def _truth(history: History) -> dict[str, Any]:
    return {"chain": history.chain, "bitrate_kbps": history.bitrate_kbps, "snr_db": history.snr_db}


def _clips(maker: Maker, count: int, *, seconds: float, chains: list[list[Any]], **settings: Any) -> Iterator[Case]:
    histories = [maker.history(chain, **settings) for chain in itertools.islice(itertools.cycle(chains), count)]
    for history, samples in zip(
        histories, maker.code([maker.speech(seconds) for _ in histories], histories), strict=True
    ):
        yield Case(samples, history.handled[-1].sample_rate, _truth(history))


def _stored(maker: Maker, count: int) -> Iterator[Case]:
    for codec in itertools.islice(itertools.cycle([*CALL_CODECS, "pcm"]), count):
        history = maker.history([codec])
        samples = maker.code([maker.speech(30)], [history], 8000)[0] * 10 ** (maker.rng.uniform(-6, 3) / 20)
        yield Case(samples, 8000, _truth(history), ["G.711 WAV", "MP3", "GSM WAV"])


def calls(maker: Maker, count: int, storages: tuple[str, ...] = ("G.711 WAV", "MP3")) -> Iterator[Case]:
    """Three minutes of one party's channel: ringing, a prompt in another codec, then talk with long pauses."""
    for index in range(count):
        own, other = (CALL_CODECS[(index + step) % len(CALL_CODECS)] for step in (0, maker.rng.integers(1, 6)))
        ringing = sounds.synthesise("ringing", round(maker.rng.uniform(4, 12) * RATE), maker.rng)
        prompt = maker.speech(maker.rng.uniform(6, 15))
        talk_s = 180 - (len(ringing) + len(prompt)) / RATE
        talk = maker.speech(talk_s) * (maker.turns(talk_s) == 0)
        histories = [maker.history([other]), maker.history([own], noise=LINE_NOISE)]
        samples = np.concatenate([resample(ringing, RATE, 8000), *maker.code([prompt, talk], histories, 8000)])
        yield Case(samples, 8000, _truth(histories[1]), list(storages))


def _two_parties(maker: Maker, count: int) -> Iterator[Case]:
    for _ in range(count):
        turns = maker.turns(60)
        histories = [maker.history([CALL_CODECS[index]], noise=LINE_NOISE) for index in maker.rng.permutation(6)[:2]]
        first, second = maker.code([maker.speech(60) * (turns == party) for party in (0, 1)], histories, 8000)
        yield Case(first + second, 8000, {"chain": [], "both": [each.chain[0] for each in histories]}, ["G.711 WAV"])


def _splices(maker: Maker, count: int) -> Iterator[Case]:
    """The same words through two codecs, so that only the codec changes. Every other clip is left untouched."""
    for index in range(count):
        speech, codecs = maker.speech(20), [[*CALL_CODECS, "pcm"][pair] for pair in maker.rng.permutation(7)[:2]]
        histories = [maker.history([codec], level_db=-26) for codec in codecs[: 1 + index % 2]]
        samples, *inserts = maker.code([speech] * len(histories), histories, 8000)
        start_s = maker.rng.uniform(2, 15) if inserts else None
        if start_s:
            span = slice(round(start_s * 8000), round(start_s * 8000) + 3 * 8000)
            samples[span] = inserts[0][span]
        yield Case(samples, 8000, _truth(histories[0]) | {"splice_s": start_s})


_OFF_GRID = {"gain": 1, "shift": 1, "resample": 1, "sample_rate": [16000, 22050, 32000, 44100, 48000]}
_ALL = [[label] for label in LABELS if label != "unknown"]
# name: what makes it, and how many
SETS: dict[str, tuple[Callable[[Maker, int], Iterator[Case]], int]] = {
    "thesis": (partial(_clips, seconds=3, chains=[[codec] for codec in THESIS]), 600),
    "sharma": (
        partial(_clips, seconds=3, chains=SHARMA, noise={"kinds": ["car", "babble", "hum"], "snr_db": SNRS_DB}),
        900,
    ),
    "labels": (partial(_clips, seconds=6, chains=_ALL, pcm_rate=[8000, 16000]), 480),
    "resampled": (partial(_clips, seconds=10, chains=[[codec] for codec in LOW_RATE], after=_OFF_GRID), 150),
    "stored": (_stored, 84),
    "calls": (calls, 30),
    "two_parties": (_two_parties, 40),
    "left_out": (partial(_clips, seconds=6, chains=[[codec] for codec in LEFT_OUT]), 180),
    "splices": (_splices, 100),
}


def write_case(case: Case, stem: Path) -> list[dict[str, Any]]:
    """The truth of each file written."""
    if not case.storages:
        soundfile.write(stem.with_suffix(".wav"), to_int16(case.samples), case.sample_rate)
        return [case.truth | {"file": stem.with_suffix(".wav").name}]
    truths, outputs = [], []
    for index, storage in enumerate(case.storages):
        suffix, arguments, codec = STORAGE[storage]
        path = stem.with_name(f"{stem.name}-{index}.{suffix}")
        outputs += [*arguments.split(), str(path)]
        chain = case.truth["chain"]
        chain = [*chain, codec] if codec else chain
        truths.append(case.truth | {"file": path.name, "storage": storage, "chain": chain})
    with tempfile.NamedTemporaryFile(suffix=".wav") as source:
        soundfile.write(source.name, to_int16(case.samples), case.sample_rate)
        subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", "-i", source.name, *outputs], check=True)
    return truths


def build(folder: Path, cases: Callable[[], Iterator[Case]]) -> list[dict[str, Any]]:
    """The truths of a set's files, each with its `path`. A set that is there already is not made again."""
    listing = folder / "truth.json"
    if not listing.exists():
        folder.mkdir(parents=True, exist_ok=True)
        truths = [truth for index, case in enumerate(cases()) for truth in write_case(case, folder / f"{index:04}")]
        listing.write_text(json.dumps(truths))
    return [truth | {"path": str(folder / truth["file"])} for truth in json.loads(listing.read_text())]


def build_set(name: str, data: Path, split: str, work: Path, scale: float = 1.0) -> list[dict[str, Any]]:
    make, count = SETS[name]
    count = max(2, round(count * scale))
    return build(work / split / f"{name}-{count}", lambda: make(Maker(data, split, name), count))
