"""A recipe's corpora as a list of recordings, each with its speaker and split, and its noise as audio."""

import io
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, get_args

import soundfile

from codecdetect_core import storage
from codecdetect_core.audio import open_recording
from codecdetect_core.channel import sounds
from codecdetect_core.codecs.trips import Samples, resample
from codecdetect_core.errors import CodecDetectError, RecordingError
from codecdetect_core.settings import digest
from codecdetect_jobs import synthetic
from codecdetect_jobs.inputs import is_sidecar
from codecdetect_jobs.recipe import Corpus, Recipe, Split
from codecdetect_jobs.runner import Item
from codecdetect_jobs.tables import iter_rows
from codecdetect_jobs.truth import cell_text, row_channel, row_label

Row = dict[str, Any]
_SPLIT_SPELLINGS = {
    "training": "train",
    "dev": "validation",
    "val": "validation",
    "valid": "validation",
    "eval": "test",
}
_NOISE_LIMIT_S = 120


def _split_named(row: Row, manifest: str) -> str:
    split = cell_text(row, "split").lower()
    split = _SPLIT_SPELLINGS.get(split, split)
    if split and split not in get_args(Split):
        raise CodecDetectError(f"{manifest}: the split {split!r} of {row['path']} is not train, validation or test")
    return split


def _lot(*names: str) -> float:
    """From 0 to 1, and the same for ever, so that a growing corpus never moves a speaker to another split."""
    return int(digest(names), 16) / 16**16


def _synthesised(corpus: Corpus, folder: str) -> Iterator[Row]:
    speakers = corpus.synthetic_speakers or 0
    kept_back = max(1, speakers // 8)
    splits = ["train"] * (speakers - 2 * kept_back) + ["validation", "test"] * kept_back
    for speaker, split in enumerate(splits):
        path = storage.join(folder, f"voice-{speaker:03}-{corpus.synthetic_seconds:g}s.flac")
        if not storage.exists(path):
            flac = io.BytesIO()
            soundfile.write(flac, synthetic.speak(speaker, corpus.synthetic_seconds), synthetic.RATE, format="FLAC")
            storage.write_bytes(path, flac.getvalue())
        yield {"path": path, "corpus": "espeak-ng", "speaker": f"voice-{speaker}", "split": split}


def _rows(corpus: Corpus, scratch: str) -> Iterator[Row]:
    if corpus.path is None:
        yield from _synthesised(corpus, scratch)
    elif storage.is_folder(corpus.path):
        root = corpus.path.rstrip("/")
        for entry in storage.walk(root):
            if not is_sidecar(entry.path):
                # A speaker is a folder directly under the root, or else a single file.
                speaker = entry.path[len(root) + 1 :].split("/")[0]
                yield {"path": entry.path, "entry": entry, "corpus": posixpath.basename(root), "speaker": speaker}
    else:
        yield from iter_rows(corpus.path)


def _speaker(row: Row) -> tuple[str, str]:
    return cell_text(row, "corpus"), cell_text(row, "speaker") or posixpath.basename(row["path"])


def _drawn_splits(speakers: set[tuple[str, str]], *, needs_validation: bool) -> dict[tuple[str, str], str]:
    """80/10/10 by lot. Where that leaves nobody to validate on, the speaker whose lot came nearest does."""
    lots = {speaker: _lot(*speaker) for speaker in speakers}
    splits = {each: "train" if lot < 0.8 else "validation" if lot < 0.9 else "test" for each, lot in lots.items()}
    if needs_validation and len(splits) > 2 and "validation" not in splits.values():
        splits[min(lots, key=lambda speaker: abs(lots[speaker] - 0.85))] = "validation"
    return splits


def _items(corpus: Corpus, scratch: str, *, validates: bool) -> Iterator[Item]:
    source = corpus.path or scratch
    rows = [row for row in _rows(corpus, scratch) if not corpus.include or _speaker(row)[0] in corpus.include]
    named = [corpus.split or _split_named(row, source) for row in rows]
    drawn = _drawn_splits(set(map(_speaker, rows)), needs_validation=validates and not any(named))
    for row, split in zip(rows, named, strict=True):
        name, speaker = _speaker(row)
        split = split or drawn[name, speaker]
        if split == "train" and _lot("held_out", name, speaker) < corpus.held_out_speakers:
            split = "held_out"
        columns = {"corpus": name, "speaker": speaker, "split": split, "copies": corpus.copies}
        try:
            entry = row.get("entry") or storage.stat(row["path"])
        except RecordingError as error:
            raise CodecDetectError(f"{source} lists {row['path']}, which can't be read: {error}") from None
        if corpus.labelled:
            columns["labels"] = [row_label(row, source) | {"channel": row_channel(row, source)}]
        yield Item(entry, columns)


def _with_labels_of(earlier: Item | None, item: Item) -> Item:
    """A manifest may have a row for each channel of a recording."""
    if not earlier or "labels" not in earlier.columns or "labels" not in item.columns:
        return item
    (label,), others = item.columns["labels"], earlier.columns["labels"]
    rivals = [
        each for each in others if None in (each["channel"], label["channel"]) or each["channel"] == label["channel"]
    ]
    if any(each["chain"] != label["chain"] for each in rivals):
        raise CodecDetectError(f"{item.entry.path} has two labels. If they are its channels', add a `channel` column")
    if earlier.columns["split"] != item.columns["split"]:
        raise CodecDetectError(f"the channels of {item.entry.path} are in two splits. Give them one `split`")
    return Item(item.entry, earlier.columns | {"labels": others if rivals else [*others, label]})


def list_corpora(recipe: Recipe, scratch: str) -> list[Item]:
    """`scratch` is where synthesised speech is kept."""
    items: dict[str, Item] = {}
    splits: dict[tuple[str, str], str] = {}
    for corpus in recipe.corpora:
        found = list(
            _items(corpus, scratch, validates=all(each is corpus or each.split == "train" for each in recipe.corpora))
        )
        if not found:
            raise CodecDetectError(
                f"the corpus {corpus.path} holds no recordings" + " of `include`" * bool(corpus.include)
            )
        for item in found:
            speaker, split = item.columns["speaker"], item.columns["split"]
            if (other := splits.setdefault((item.columns["corpus"], speaker), split)) != split:
                raise CodecDetectError(
                    f"the speaker {speaker} is in both {other} and {split}, which would flatter any score"
                )
            items[item.entry.path] = _with_labels_of(items.get(item.entry.path), item)
    return list(items.values())


@cache
def list_noise(manifest: str | None, split: str) -> dict[str, list[str]]:
    """Paths by kind. The test split hears only test noise, and no other split ever does."""
    paths = defaultdict(list)
    for row in iter_rows(manifest) if manifest else ():
        if (_split_named(row, manifest or "") or split) == split or (
            split != "test" and _split_named(row, "") != "test"
        ):
            paths[cell_text(row, "kind").lower() or "noise"].append(row["path"])
    return dict(paths)


def require_noise(recipe: Recipe, splits: set[str]) -> None:
    for condition in recipe.conditions:
        for split in splits.intersection(condition.splits or splits):
            known = {*list_noise(recipe.noise, split), *sounds.SOUNDS}
            if missing := condition.sound_kinds() - known:
                raise CodecDetectError(
                    f"the condition {condition.name} needs {min(missing)!r} for the {split} split, "
                    f"which has only {', '.join(sorted(known))}"
                )


@cache
def _read_noise(path: str) -> Samples:
    try:
        with storage.open_read(path) as file, open_recording(file, name=path) as recording:
            samples = recording.read(0, min(recording.frames, _NOISE_LIMIT_S * recording.sample_rate))[:, 0].copy()
            return resample(samples, recording.sample_rate, sounds.RATE)
    except RecordingError as error:
        raise CodecDetectError(f"the noise {path} can't be read: {error}") from None


def load_noise(manifest: str | None, split: str, kinds: set[str]) -> dict[str, list[Samples]]:
    return {kind: list(map(_read_noise, paths)) for kind, paths in list_noise(manifest, split).items() if kind in kinds}
