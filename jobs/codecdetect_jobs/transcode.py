"""`transcode`: from a corpus to labelled clips, each with the history that it went through."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from codecdetect_core import storage
from codecdetect_core.audio import ArrayRecording, Recording, open_recording
from codecdetect_core.audio.speech import measure_activity
from codecdetect_core.channel.history import History, draw_history
from codecdetect_core.channel.simulate import simulate
from codecdetect_core.codecs.encoders import require_encoders
from codecdetect_core.codecs.trips import Samples, fit_length, to_int16
from codecdetect_core.errors import CodecDetectError, RecordingError
from codecdetect_core.labels import NO_SPEECH, PCM, visible_chain, with_last
from codecdetect_core.settings import digest
from codecdetect_jobs.corpus import list_corpora, load_noise, require_noise
from codecdetect_jobs.recipe import Recipe
from codecdetect_jobs.runner import Item, Summary, allow_seconds, parts, run_step

FORMAT_VERSION = 1
LABELLED = "labelled"  # the condition of clips that are cut from a labelled corpus, and not coded again
DESCRIPTIVE_FIELDS = [
    pa.field("corpus", pa.string()),
    pa.field("speaker", pa.string()),
    pa.field("split", pa.string()),
    pa.field("condition", pa.string()),
    pa.field("codec", pa.string()),
    pa.field("chain", pa.list_(pa.string())),
    pa.field("bitrate_kbps", pa.float64()),
    pa.field("noise", pa.string()),
    pa.field("snr_db", pa.float64()),
]
SCHEMA = pa.schema(
    [
        ("path", pa.string()),
        ("start_s", pa.float64()),
        *DESCRIPTIVE_FIELDS,
        ("history", pa.string()),
        ("sample_rate", pa.int32()),
        ("audio", pa.binary()),  # little-endian int16
        ("message", pa.string()),  # a recording that can't be read gives one row, with nothing but this
    ]
)
# Small groups let training shuffle across speakers while it streams. Audio doesn't compress.
WRITE_OPTIONS = {"row_group_size": 16, "compression": "none", "use_dictionary": False, "write_statistics": False}
_MOST_SECONDS_USED = 120  # of one recording, so that a long one neither swamps the others nor fills the memory
_CLIPS_AT_ONCE, _MANY_COPIES = 192, 20
_TRIES_FOR_SPEECH = 8
# These stop the run, since leaving the recording out would leave it out of every rerun too.
_OUT_OF_REACH = ("transient", "denied", "archived", "missing")


@dataclass(frozen=True)
class _Cut:
    row: dict[str, Any]
    samples: Samples
    sample_rate: int
    history: History | None = None
    clip_s: float = 0.0


def cut_speech(
    recording: Recording, seconds: float, rng: np.random.Generator, channel: int | None = None
) -> tuple[float, Samples] | None:
    """The start and samples of a stretch of one channel that holds speech. A short recording is repeated."""
    length = round(seconds * recording.sample_rate)
    for _ in range(_TRIES_FOR_SPEECH if recording.duration_s >= 0.5 else 0):
        start = int(rng.integers(max(1, recording.frames - length)))
        samples = recording.read(start, min(length, recording.frames))[
            :, rng.integers(recording.channels) if channel is None else channel
        ]
        activity = measure_activity(samples[None, None], recording.sample_rate)[0][0] if len(samples) else None
        if activity and activity.lively:
            return start / recording.sample_rate, np.resize(samples, length)
    return None


@dataclass(frozen=True)
class Transcode:
    recipe: Recipe

    name: ClassVar[str] = "transcode"
    schema: ClassVar[pa.Schema] = SCHEMA
    write_options: ClassVar[dict[str, Any]] = WRITE_OPTIONS

    @property
    def shard_size(self) -> int:
        """Enough recordings to fill the encoders' batches, and no more, so that the cores finish together."""
        copies = sum(condition.copies for condition in self.recipe.conditions)
        return 1 if copies > _MANY_COPIES else 4

    @property
    def identity(self) -> dict[str, Any]:
        settings = self.recipe.model_dump(
            mode="json", include={"seed", "clip_s", "noise", "conditions"}, exclude_defaults=True
        )
        return {"clips_version": FORMAT_VERSION, **settings}

    def __call__(self, items: list[Item]) -> pa.Table:
        rows, cuts = [], []
        for item in items:
            allow_seconds(600)
            try:
                cuts += self.cut(item)
            except RecordingError as error:
                if error.kind in _OUT_OF_REACH:
                    raise CodecDetectError(f"{item.entry.path}: {error}") from None
                rows.append({"path": item.entry.path, "message": str(error)})
        rows += [cut.row | _audio(cut.samples, cut.sample_rate) for cut in cuts if cut.history is None]
        for split in sorted({cut.row["split"] for cut in cuts}):
            to_code = [cut for cut in cuts if cut.history and cut.row["split"] == split]
            for start in range(0, len(to_code), _CLIPS_AT_ONCE):
                rows += self._code(to_code[start : start + _CLIPS_AT_ONCE], split)
        # Any few neighbours then differ in condition.
        order = np.random.default_rng(0).permutation(len(rows))
        return pa.Table.from_pylist(
            sorted((rows[index] for index in order), key=lambda row: row.get("split", "")), SCHEMA
        )

    def cut(self, item: Item) -> list[_Cut]:
        """A recording's clips as they are before coding, each with what is to happen to it."""
        if item.failure:
            raise item.failure
        with storage.open_read(item.entry) as file, open_recording(file, name=item.entry.path) as recording:
            return list((self._cut_labelled if "labels" in item.columns else self._cut_uncoded)(item, recording))

    def _generators(self, item: Item, condition: str, clips: float) -> Iterator[np.random.Generator]:
        """One for each clip. They depend on the recording, but not on where it is kept or on its shard."""
        names = [self.recipe.seed, item.columns["corpus"], item.columns["speaker"], posixpath.basename(item.entry.path)]
        rng = np.random.default_rng(int(digest([*names, item.entry.size_bytes, condition]), 16))
        yield from rng.spawn(int(clips * item.columns["copies"] + rng.random()))

    def _row(self, item: Item, condition: str, start_s: float, chain: list[str]) -> dict[str, Any]:
        described = {name: item.columns[name] for name in ("corpus", "speaker", "split")}
        labelled = {"condition": condition, "codec": chain[0] if chain else PCM, "chain": chain}
        return {"path": item.entry.path, "start_s": start_s, **described, **labelled}

    def _cut_uncoded(self, item: Item, recording: Recording) -> Iterator[_Cut]:
        if recording.lossy:
            raise RecordingError(
                f"it is {recording.container_codec}, so its clips would get wrong labels", "unsupported"
            )
        if recording.duration_s <= _MOST_SECONDS_USED:  # many clips overlap, so decode it once
            recording = ArrayRecording(recording.read(0, recording.frames), recording.sample_rate)
        for condition in self.recipe.conditions:
            if item.columns["split"] not in (condition.splits or [item.columns["split"]]):
                continue
            clip_s = condition.clip_s or self.recipe.clip_s
            clips = condition.copies * min(recording.duration_s, _MOST_SECONDS_USED) / clip_s
            for rng in self._generators(item, condition.name, clips):
                history = draw_history(condition, rng)
                if found := cut_speech(recording, clip_s * history.speed, rng):
                    row = self._row(
                        item, condition.name, found[0], [NO_SPEECH] if history.instead_of_speech else history.chain
                    )
                    row |= {"noise": history.noise, "snr_db": history.snr_db, "history": history.model_dump_json()}
                    row["bitrate_kbps"] = None if history.instead_of_speech else history.bitrate_kbps
                    yield _Cut(row, found[1], recording.sample_rate, history, clip_s)

    def _cut_labelled(self, item: Item, recording: Recording) -> Iterator[_Cut]:
        clips = max(1, min(recording.duration_s, _MOST_SECONDS_USED) / self.recipe.clip_s)
        for label in item.columns["labels"]:
            chain, channel = visible_chain(label["chain"]), label["channel"]
            if (channel or 0) >= recording.channels:
                raise CodecDetectError(f"{item.entry.path} has no channel {channel}. They count from 0")
            if recording.lossy:
                chain = with_last(chain, recording.container_codec)
            for rng in self._generators(item, LABELLED, clips):
                if found := cut_speech(recording, self.recipe.clip_s, rng, channel):
                    row = self._row(item, LABELLED, found[0], chain) | {"bitrate_kbps": label["bitrate_kbps"]}
                    yield _Cut(row, found[1], recording.sample_rate)

    def _code(self, cuts: list[_Cut], split: str) -> Iterator[dict[str, Any]]:
        allow_seconds(600 + sum(cut.clip_s for cut in cuts))
        histories = [cut.history for cut in cuts if cut.history]
        bank = load_noise(
            self.recipe.noise, split, {kind for each in self.recipe.conditions for kind in each.sound_kinds()}
        )
        coded = simulate([(cut.samples, cut.sample_rate) for cut in cuts], histories, bank)
        for cut, history, samples in zip(cuts, histories, coded, strict=True):
            rate = history.handled[-1].sample_rate
            yield cut.row | _audio(fit_length(samples, round(cut.clip_s * rate)), rate)


def _audio(samples: Samples, sample_rate: int) -> dict[str, Any]:
    return {"sample_rate": sample_rate, "audio": to_int16(samples).astype("<i2").tobytes()}


def transcode(recipe: Recipe, output: str, *, master: str | None = None, overwrite: bool = False) -> Summary:
    """Clips of recordings that are no longer in a corpus are removed, so that they aren't trained on."""
    require_encoders(name for condition in recipe.conditions for name in condition.codec_names())
    items = list_corpora(recipe, storage.join(storage.absolute(output), "_voices"))
    require_noise(recipe, {item.columns["split"] for item in items if "labels" not in item.columns})
    return run_step(Transcode(recipe), items, output, master=master, overwrite=overwrite, prune=True)


def open_parquet(file: BinaryIO) -> pq.ParquetFile:
    """Read it with `use_threads=False`: an Arrow thread that still holds a Python file at exit aborts the process."""
    return pq.ParquetFile(file, pre_buffer=False)


def read_part(part: storage.Entry, split: str | None = None) -> Iterator[dict[str, Any]]:
    """The clips of one part, each with its `samples` as int16."""
    with storage.open_read(part) as file:
        table = open_parquet(file)
        for group in range(table.num_row_groups):
            if split is None or split in table.read_row_group(group, ["split"], use_threads=False)["split"].to_pylist():
                for row in table.read_row_group(group, SCHEMA.names, use_threads=False).to_pylist():
                    if row["audio"] is not None and split in (None, row["split"]):
                        yield row | {"samples": np.frombuffer(row.pop("audio"), "<i2")}


def read_clips(uri: str, split: str | None = None) -> Iterator[dict[str, Any]]:
    for part in parts(uri):
        yield from read_part(part, split)


def unreadable(uri: str) -> list[tuple[str, str]]:
    """The recordings that gave no clips, and why."""
    found = []
    for part in parts(uri):
        with storage.open_read(part) as file:
            rows = open_parquet(file).read(["path", "message"], use_threads=False).drop_null().to_pylist()
        found += [(row["path"], row["message"]) for row in rows]
    return found
