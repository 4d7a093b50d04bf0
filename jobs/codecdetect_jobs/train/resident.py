"""Keeps a worker's clips in its GPU's memory, since no stream from Parquet can feed a GPU."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from codecdetect_core.models.fitting import Batch
from codecdetect_jobs.featurize import stored_type
from codecdetect_jobs.train.dataset import Dataset, Group

_MEMORY_SHARE = 0.75  # the rest is for the network's activations
_READERS = 8


def fits(dataset: Dataset, groups: Sequence[Group], device: torch.device) -> bool:
    frame_bytes = dataset.front_end.width * stored_type(dataset.front_end).itemsize
    needed = frame_bytes * sum(int(group.frames.sum()) for group in groups)
    return device.type == "cuda" and needed < _MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]


def _load(dataset: Dataset, groups: Sequence[Group], device: torch.device) -> tuple[torch.Tensor, np.ndarray]:
    """Every clip's frames, end to end, and their levels."""
    ends = np.cumsum([group.frames.sum() for group in groups])
    dtype = getattr(torch, stored_type(dataset.front_end).name)
    frames, levels = torch.empty(ends[-1], dataset.front_end.width, dtype=dtype, device=device), np.empty(ends[-1])

    def load_part(places: list[int]) -> None:
        for place, clips in zip(places, dataset.read([groups[place] for place in places]), strict=True):
            joined = np.concatenate(
                [dataset.tile(clip)[0] if len(clip) < dataset.window_frames else clip for clip in clips]
            )
            span = slice(ends[place] - len(joined), ends[place])
            frames[span], levels[span] = torch.from_numpy(joined), dataset.levels(joined)

    by_part = itertools.groupby(range(len(groups)), lambda place: groups[place].part.path)
    with ThreadPoolExecutor(_READERS) as readers:
        list(readers.map(load_part, [list(places) for _, places in by_part]))
    return frames, levels


def shuffled(
    dataset: Dataset, groups: Sequence[Group], batch_size: int, rng: np.random.Generator, device: torch.device
) -> Iterator[Batch]:
    """Batches without end, as `Dataset.shuffled` gives them."""
    groups = sorted(groups, key=lambda group: (group.part.path, group.index))
    frames, levels = _load(dataset, groups, device)
    lengths, labels = (np.concatenate([getattr(group, name) for group in groups]) for name in ("frames", "labels"))
    clips = np.repeat(np.arange(len(lengths)), lengths // dataset.window_frames)
    firsts, steps = np.cumsum(lengths) - lengths, torch.arange(dataset.window_frames, device=device)

    def batches() -> Iterator[Batch]:
        while True:
            order = np.resize(rng.permutation(clips), (-(-len(clips) // batch_size), batch_size))
            starts = dataset.draw_starts(firsts[order.ravel()], lengths[order.ravel()], levels, rng)
            plan = torch.from_numpy(np.stack([starts.reshape(order.shape), labels[order]], 1)).to(device)
            for batch_starts, batch_labels in plan:
                yield frames[batch_starts[:, None] + steps], batch_labels

    return batches()
