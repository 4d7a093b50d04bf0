"""`featurize`: from clips to features, through the front end that will serve the model."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from codecdetect_core.errors import CodecDetectError
from codecdetect_core.features import FrontEnd
from codecdetect_jobs.runner import Item, Summary, allow_seconds, parts, run_step
from codecdetect_jobs.transcode import DESCRIPTIVE_FIELDS, WRITE_OPTIONS, read_part

FORMAT_VERSION = 1
SCHEMA = pa.schema(
    [
        ("path", pa.string()),  # of the part that holds the clip
        *DESCRIPTIVE_FIELDS,
        ("frames", pa.int32()),
        ("features", pa.binary()),  # (frames, width) in `stored_type`
    ]
)


def stored_type(front_end: FrontEnd) -> np.dtype:
    """The detector's features are many and all near 1. The papers' span too many decades for half precision."""
    return np.dtype("<f2" if front_end.kind == "detector" else "<f4")


@dataclass(frozen=True)
class Featurize:
    front_end: FrontEnd

    name: ClassVar[str] = "featurize"
    schema: ClassVar[pa.Schema] = SCHEMA
    shard_size: ClassVar[int] = 1
    write_options: ClassVar[dict[str, Any]] = WRITE_OPTIONS

    @property
    def identity(self) -> dict[str, Any]:
        return {"features_version": FORMAT_VERSION, "features": self.front_end.model_dump(mode="json")}

    def __call__(self, items: list[Item]) -> pa.Table:
        rows = []
        for item in items:
            if item.failure:
                raise CodecDetectError(f"{item.entry.path}: {item.failure}")
            for clip in read_part(item.entry):
                allow_seconds(600)
                features = self.front_end.frames(clip["samples"] / np.float32(32768), clip["sample_rate"])
                stored = {"frames": len(features), "features": features.astype(stored_type(self.front_end)).tobytes()}
                rows.append(
                    {field.name: clip[field.name] for field in DESCRIPTIVE_FIELDS} | stored | {"path": item.entry.path}
                )
        return pa.Table.from_pylist(rows, SCHEMA)


def featurize(
    front_end: FrontEnd, clips: str, output: str, *, master: str | None = None, overwrite: bool = False
) -> Summary:
    items = [Item(part) for part in parts(clips)]
    if not items:
        raise CodecDetectError(f"{clips} holds no clips; run `transcode` first")
    return run_step(Featurize(front_end), items, output, master=master, overwrite=overwrite, prune=True)
