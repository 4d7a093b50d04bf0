"""`evaluate`: a model's answers beside the truth, for labelled recordings or for `transcode`'s clips."""

import dataclasses
import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from codecdetect_core import Detector, storage
from codecdetect_core.errors import CodecDetectError, require_named
from codecdetect_core.labels import PCM, UNKNOWN, visible_chain, with_last
from codecdetect_core.models.folder import ModelClass
from codecdetect_core.settings import Settings
from codecdetect_jobs.classify import Classifier
from codecdetect_jobs.runner import Item, allow_seconds, parts, stream
from codecdetect_jobs.scores import Row, Scores, draw_confusion, score_by, score_rows
from codecdetect_jobs.tables import iter_rows
from codecdetect_jobs.truth import cell_text, row_channel, row_label

FORMAT_VERSION = 1
SCORES, ANSWERS, PICTURE = "scores.json", "answers.parquet", "confusion.png"
BREAKDOWNS = ("snr_db", "noise", "condition", "corpus")
_ANSWER = ("status", "codec", "chain", "bitrate_kbps", "confidence", "message")
_SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "channel": pa.int32(),
        "true_codec": pa.string(),
        "true_chain": pa.list_(pa.string()),
        "true_bitrate_kbps": pa.float64(),
        "status": pa.string(),
        "codec": pa.string(),
        "chain": pa.list_(pa.string()),
        "bitrate_kbps": pa.float64(),
        "confidence": pa.float64(),
        "message": pa.string(),
        "snr_db": pa.float64(),
        **dict.fromkeys(("noise", "condition", "corpus"), pa.string()),
    },
    metadata={"format_version": str(FORMAT_VERSION)},
)


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Scores]  # by measure: `codec`, and `chain` and `bitrate` where the labels allow
    errors: list[str]  # why some recordings couldn't be read; they are in no score


def evaluate(
    manifest: str,
    output: str,
    *,
    model: str | None = None,
    master: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Scores the shipped model, or `model`, on a table of `path` with `codec` or `chain`."""
    about = _about(model, storage.absolute(manifest))
    if not overwrite:
        _refuse_to_replace(output, about)
    labels = _read_labels(manifest)
    classifier = Classifier(model).pinned()
    items = (Item(storage.Entry(path)) for path in labels)
    batches = stream("evaluate", classifier, items, shard_size=200, master=master, workers=workers)
    rows = [
        row
        for results in itertools.chain.from_iterable(batches)
        for label in labels[results[0]["path"]]
        for row in _beside(label, results)
    ]
    return _write(rows, output, about)


def evaluate_clips(model_uri: str, clips_uri: str, split: str, output_uri: str) -> Scores:
    """The scores of the first codec."""
    judge, items = ClipJudge(model=model_uri, split=split), map(Item, parts(clips_uri))
    rows = [row for batch in stream("evaluate", judge, items, shard_size=16) for row in batch]
    if not rows:
        raise CodecDetectError(f"{clips_uri} holds no clips of the {split} split")
    return _write(rows, output_uri, _about(model_uri, clips_uri) | {"split": split}).scores["codec"]


class ClipJudge(Settings):
    """Answers the clips of one split as `classify` would."""

    model: str | None = None
    split: str

    def __call__(self, items: list[Item]) -> list[Row]:
        from codecdetect_jobs.transcode import read_part  # needs SciPy, which a base install lacks

        if failed := next((item for item in items if item.failure), None):
            raise CodecDetectError(f"{failed.entry.path}: {failed.failure}")
        detector, rows = Detector(self.model), []
        for clip in itertools.chain.from_iterable(read_part(item.entry, self.split) for item in items):
            allow_seconds(600)
            result = detector.classify_samples(clip["samples"], clip["sample_rate"])[0]
            answer = {name: getattr(result, name) for name in _ANSWER}
            rows.append(clip_truth(clip, detector.model.description.classes) | answer)
        return rows


def clip_truth(clip: Row, classes: Sequence[ModelClass]) -> Row:
    """To a detector of one chain against the rest, every other chain is `unknown`."""
    chains = {each.chain for each in classes}
    if len(chains) == 2 and (UNKNOWN,) in chains and tuple(clip["chain"]) not in chains:
        clip = clip | {"codec": UNKNOWN, "chain": [UNKNOWN], "bitrate_kbps": None}
    truth = {f"true_{name}": clip[name] for name in ("codec", "chain", "bitrate_kbps")}
    return {name: clip[name] for name in ("path", *BREAKDOWNS)} | truth


def _read_labels(manifest: str) -> dict[str, list[Row]]:
    """Each recording's labels: one for all of its channels, or one for each."""
    labels: dict[str, list[Row]] = defaultdict(list)
    for cells in iter_rows(manifest):
        row = {name.lower().replace(" ", "_"): value for name, value in cells.items()}
        truth, channel = row_label(row, manifest), row_channel(row, manifest)
        label = {
            "path": row["path"],
            "channel": channel,
            "steps": truth["chain"],
            "is_whole_chain": bool(cell_text(row, "chain")),
            "true_bitrate_kbps": truth["bitrate_kbps"],
            "snr_db": _number(row, "snr_db", manifest),
            **{name: cell_text(row, name) or None for name in ("noise", "condition", "corpus")},
        }
        others = [
            other for other in labels[row["path"]] if channel is None or other["channel"] in (None, label["channel"])
        ]
        if any(other["steps"] != label["steps"] for other in others):
            raise CodecDetectError(f"{manifest} gives {row['path']} two labels. Add a `channel` column, or remove one.")
        if not others:
            labels[row["path"]].append(label)
    if not labels:
        raise CodecDetectError(f"{manifest} lists no recordings.")
    return labels


def _number(row: Row, column: str, manifest: str) -> float | None:
    text = cell_text(row, column).lower().removesuffix("db").strip()
    try:
        number = math.nan if text in ("", "clean", "na", "n/a") else float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        raise CodecDetectError(f"{manifest}: the {column} of {row['path']}, {row[column]!r}, is no number.") from None
    return number if math.isfinite(number) else None


def _beside(label: Row, results: list[Row]) -> Iterator[Row]:
    if results[0]["channel"] is None:  # the file can't be opened
        wanted = results
    elif label["channel"] is None:  # a party who never speaks has no codec to get right
        wanted = [result for result in results if result["status"] != "no_speech"] or results[:1]
    else:
        message = f"{label['path']} has no channel {label['channel']}; they count from 0"
        absent = dict.fromkeys(results[0]) | {"status": "error", "message": message}
        wanted = [result for result in results if result["channel"] == label["channel"]] or [absent]
    for result in wanted:
        chain = visible_chain(label["steps"])
        if result["container_codec"] not in (None, PCM):  # people often leave out how the file itself is stored
            chain = with_last(chain, result["container_codec"])
        truth = {"true_codec": chain[0] if chain else PCM, "true_chain": chain if label["is_whole_chain"] else None}
        yield label | truth | {name: result[name] for name in ("channel", *_ANSWER)}


def _about(model: str | None, source: str) -> dict[str, Any]:
    detector = Detector(model)
    return {"model": detector.model_id, "model_sha256": detector.model_sha256, "source": source}


def _refuse_to_replace(output: str, about: dict[str, Any]) -> None:
    require_named(output, "The output")
    if not any(storage.exists(storage.join(output, name)) for name in (SCORES, ANSWERS, PICTURE)):
        return
    try:
        is_same = about.items() <= json.loads(storage.read_bytes(storage.join(output, SCORES))).items()
    except (storage.StorageError, ValueError, AttributeError):
        is_same = False
    if not is_same:
        raise CodecDetectError(
            f"{output} holds the scores of another model or manifest. Choose another output, or add --overwrite."
        )


def _write(rows: list[Row], output: str, about: dict[str, Any]) -> Evaluation:
    errors = [row["message"] for row in rows if row["status"] == "error"]
    readable = [row for row in rows if row["status"] != "error"]
    if not readable:
        raise CodecDetectError(f"None of the recordings could be read. The first: {errors[0]}")
    scores = score_rows(readable)
    report = {
        "format_version": FORMAT_VERSION,
        **about,
        "unreadable": len(errors),
        "scores": scores,
        "by": {column: by for column in BREAKDOWNS if (by := score_by(readable, column))},
    }
    answers, picture, codec = BytesIO(), BytesIO(), scores["codec"]
    pq.write_table(pa.Table.from_pylist(rows, _SCHEMA), answers)
    draw_confusion(codec.confusion, f"{about['model']}: {codec.accuracy:.1%} of {codec.count:,} right").savefig(picture)
    storage.write_bytes(storage.join(output, SCORES), json.dumps(report, indent=1, default=dataclasses.asdict).encode())
    storage.write_bytes(storage.join(output, ANSWERS), answers.getvalue())
    storage.write_bytes(storage.join(output, PICTURE), picture.getvalue())
    return Evaluation(scores, errors)
