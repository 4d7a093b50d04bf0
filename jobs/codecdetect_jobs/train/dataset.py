"""Streams windows of features from Parquet, in bounded memory."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from codecdetect_core import storage
from codecdetect_core.features import FrontEnd
from codecdetect_core.features.detector import LEVEL
from codecdetect_core.labels import UNKNOWN, parse_chain, visible_chain
from codecdetect_core.models.settings import Training
from codecdetect_jobs.featurize import stored_type
from codecdetect_jobs.runner import parts
from codecdetect_jobs.transcode import LABELLED, open_parquet

_INDEXED = ["split", "corpus", "condition", "chain", "bitrate_kbps", "frames"]
T = TypeVar("T")
Label = tuple[tuple[str, ...], float | None]  # a chain, and the bit rate of its first codec
Windows = tuple[np.ndarray, np.ndarray]  # of features, and the index of each one's label


@dataclass(frozen=True)
class Group:
    """The wanted clips of one Parquet row group, which is what gets read at a time."""

    part: storage.Entry
    index: int
    rows: np.ndarray
    labels: np.ndarray
    frames: np.ndarray  # of each clip, or of a window if that is more


@dataclass
class Dataset:
    front_end: FrontEnd
    window_frames: int
    labels: list[Label] = field(default_factory=list)
    counts: Counter[Label] = field(default_factory=Counter)  # of training clips
    corpora: Counter[tuple[str, str]] = field(default_factory=Counter)  # clips by split and corpus
    train: list[Group] = field(default_factory=list)
    validation: list[Group] = field(default_factory=list)

    def read(self, groups: Sequence[Group]) -> Iterator[list[np.ndarray]]:
        """The clips of some groups of one part, each as (frames, width)."""
        dtype, width = stored_type(self.front_end), self.front_end.width
        with storage.open_read(groups[0].part) as file:
            parquet = open_parquet(file)
            for group in groups:
                column = parquet.read_row_group(group.index, ["features"], use_threads=False)["features"]
                yield [np.frombuffer(column[row].as_buffer(), dtype).reshape(-1, width) for row in group.rows.tolist()]

    def clips(self, group: Group) -> list[np.ndarray]:
        (clips,) = self.read([group])
        return clips

    def count_windows(self, groups: Sequence[Group]) -> int:
        return sum(int((group.frames // self.window_frames).sum()) for group in groups)

    def levels(self, frames: np.ndarray) -> np.ndarray:
        """The papers' features have no level, so all their frames count alike."""
        return frames[:, LEVEL] if self.front_end.kind == "detector" else np.zeros(len(frames))

    def draw_starts(
        self, firsts: np.ndarray, lengths: np.ndarray, levels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A window's start in each of some clips: the louder of two, since the detector too prefers speech."""
        one, other = firsts + rng.integers(lengths - self.window_frames + 1, size=(2, len(firsts)))
        sums = np.concatenate([[0], levels.cumsum(dtype=np.float64)])
        is_louder = sums[one + self.window_frames] - sums[one] > sums[other + self.window_frames] - sums[other]
        return np.where(is_louder, one, other)

    def tile(self, clip: np.ndarray) -> np.ndarray:
        """A clip's windows side by side. A clip that is too short is repeated."""
        count = max(1, len(clip) // self.window_frames)
        return np.resize(clip, (count, self.window_frames, clip.shape[1]))

    def crop(self, clip: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """As many windows as `tile` gives, from anywhere in the clip."""
        length = self.window_frames
        if len(clip) <= length:
            return list(self.tile(clip))
        firsts = np.zeros(len(clip) // length, int)
        starts = self.draw_starts(firsts, firsts + len(clip), self.levels(clip), rng)
        return [clip[start : start + length] for start in starts]

    def in_order(self, groups: Sequence[Group]) -> Iterator[Windows]:
        """Every window once, a group at a time."""
        for group in groups:
            tiled = [self.tile(clip) for clip in self.clips(group)]
            yield np.concatenate(tiled), np.repeat(group.labels, [len(windows) for windows in tiled])

    def shuffled(self, groups: Sequence[Group], training: Training, rng: np.random.Generator) -> Iterator[Windows]:
        """Batches without end, so that every worker can take the same number. They pass through a shuffling pool."""

        def windows() -> Iterator[tuple[np.ndarray, int]]:
            while True:
                for group in (groups[index] for index in rng.permutation(len(groups))):
                    for clip, label in zip(self.clips(group), group.labels, strict=True):
                        yield from ((window, label) for window in self.crop(clip, rng))

        shape, dtype = (self.window_frames, self.front_end.width), stored_type(self.front_end)
        fitting = (training.shuffle_mb << 20) // (dtype.itemsize * shape[0] * shape[1])
        size = max(training.batch_size, min(fitting, self.count_windows(groups)))
        pool, labels, source = np.empty((size, *shape), dtype), np.empty(size, np.int64), windows()
        vacant = np.arange(size)
        while True:
            for place, (window, label) in zip(vacant, source, strict=False):
                pool[place], labels[place] = window, label
            vacant = rng.choice(size, training.batch_size, replace=False)
            yield pool[vacant], labels[vacant]


def read_ahead(batches: Iterator[T], count: int, depth: int = 4) -> Iterator[T]:
    """The next `count` batches, fetched by a thread while the caller trains."""
    with ThreadPoolExecutor(1) as reader:
        requests = (reader.submit(next, batches) for _ in range(count))
        waiting = list(itertools.islice(requests, depth))
        while waiting:
            yield waiting.pop(0).result()
            waiting += itertools.islice(requests, 1)


def _label(row: dict, training: Training) -> Label:
    chain = tuple(row["chain"])
    if training.against_rest:
        return (chain if list(chain) == visible_chain(parse_chain(training.against_rest)) else (UNKNOWN,)), None
    return chain, row["bitrate_kbps"] if training.bitrates else None


def count_frames(front_end: FrontEnd, window_s: float) -> int:
    return len(front_end.frames(np.zeros(round(window_s * 8000), np.float32), 8000))


def index_features(uri: str, front_end: FrontEnd, window_s: float, training: Training) -> Dataset:
    """Reads the labels, but none of the features. The test split is never indexed."""
    dataset = Dataset(front_end, count_frames(front_end, window_s))
    numbers: dict[Label, int] = {}
    rng = np.random.default_rng(0)
    for part in sorted(parts(uri), key=lambda part: part.path):
        with storage.open_read(part) as file:
            parquet = open_parquet(file)
            rows = iter(parquet.read(_INDEXED, use_threads=False).to_pylist())
        for index in range(parquet.num_row_groups):
            in_group = list(enumerate(itertools.islice(rows, parquet.metadata.row_group(index).num_rows)))
            for split, groups, share in (
                ("train", dataset.train, training.share),
                ("validation", dataset.validation, 1),
            ):
                wanted = {
                    place: row
                    for place, row in in_group
                    if row["split"] == split
                    and row["condition"] in (*(training.conditions or [row["condition"]]), LABELLED)
                    and rng.random() < share
                }
                if wanted:
                    labels = [_label(row, training) for row in wanted.values()]
                    dataset.counts.update(labels if split == "train" else ())
                    dataset.corpora.update((split, row["corpus"]) for row in wanted.values())
                    numbered = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
                    frames = np.maximum([row["frames"] for row in wanted.values()], dataset.window_frames)
                    groups.append(Group(part, index, np.array(list(wanted)), numbered, frames))
    dataset.labels = list(numbers)
    # Mixed, so that the first few groups are a fair sample.
    for groups in (dataset.train, dataset.validation):
        groups[:] = [groups[index] for index in rng.permutation(len(groups))]
    return dataset
