"""How well answers match the truth, as numbers and as a picture."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from codecdetect_core.labels import NO_SPEECH, PCM

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Row = dict[str, Any]


@dataclass(frozen=True)
class ClassScores:
    count: int
    false_positives: int
    false_negatives: int
    hit_rate: float  # of this class's clips
    false_negative_rate: float  # of this class's clips
    false_positive_rate: float  # of the other classes' clips
    f1: float


@dataclass(frozen=True)
class Scores:
    count: int
    accuracy: float
    macro_f1: float  # over the classes that the truth holds
    classes: dict[str, ClassScores]
    confusion: dict[str, dict[str, int]]  # truth, then answer


def score(truths: Sequence[str], answers: Sequence[str]) -> Scores:
    confusion: dict[str, dict[str, int]] = {}
    for (truth, answer), count in sorted(Counter(zip(truths, answers, strict=True)).items()):
        confusion.setdefault(truth, {})[answer] = count
    answered = Counter(answers)
    classes = {}
    for name, row in confusion.items():
        count, hits = sum(row.values()), row.get(name, 0)
        classes[name] = ClassScores(
            count=count,
            false_positives=answered[name] - hits,
            false_negatives=count - hits,
            hit_rate=hits / count,
            false_negative_rate=(count - hits) / count,
            false_positive_rate=(answered[name] - hits) / max(1, len(truths) - count),
            f1=2 * hits / (count + answered[name]),
        )
    return Scores(
        count=len(truths),
        accuracy=sum(row.get(name, 0) for name, row in confusion.items()) / len(truths),
        macro_f1=sum(each.f1 for each in classes.values()) / len(classes),
        classes=classes,
        confusion=confusion,
    )


def chain_name(chain: Sequence[str], bitrate_kbps: float | None = None) -> str:
    """`amr_nb 12.2 > g711`."""
    first, *later = chain or [PCM]
    return " > ".join([f"{first} {bitrate_kbps:g}" if bitrate_kbps else first, *later])


def score_rows(rows: Sequence[Row]) -> dict[str, Scores]:
    """The scores of the first `codec`; of the `chain`, where the truth has it; and of both with the `bitrate`."""
    pairs = defaultdict(list)
    has_rates = any(row["true_bitrate_kbps"] for row in rows)
    for row in rows:
        codec, chain = (row["codec"], row["chain"]) if row["status"] == "ok" else (NO_SPEECH, [NO_SPEECH])
        pairs["codec"].append((row["true_codec"], codec))
        true_chain, true_rate = row["true_chain"], row["true_bitrate_kbps"]
        if true_chain is not None:
            pairs["chain"].append((chain_name(true_chain), chain_name(chain)))
        if has_rates:
            if true_chain is None:
                true_chain, chain = [row["true_codec"]], [codec]
            rate = None if true_rate is None and chain == true_chain else row["bitrate_kbps"]
            pairs["bitrate"].append((chain_name(true_chain, true_rate), chain_name(chain, rate)))
    return {measure: score(*zip(*found, strict=True)) for measure, found in pairs.items()}


def score_by(rows: Sequence[Row], column: str) -> dict[str, dict[str, Scores]]:
    """`score_rows` for each value of a column, and for `none`; nothing if it is always empty."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    values = sorted(value for value in groups if value is not None)
    return {
        "none" if value is None else f"{value:g}" if isinstance(value, float) else value: score_rows(groups[value])
        for value in values + [None] * bool(values and None in groups)
    }


def draw_confusion(confusion: dict[str, dict[str, int]], title: str) -> Figure:
    """Each cell gives its count, and is shaded by its share of the row."""
    from matplotlib.figure import Figure

    truths = list(confusion)
    answers = truths + sorted({answer for row in confusion.values() for answer in row} - set(truths))
    counts = np.array([[confusion[truth].get(answer, 0) for answer in answers] for truth in truths])
    shares = counts / counts.sum(1, keepdims=True)
    size = (max(6, 2 + 0.5 * len(answers)), max(3.5, 2 + 0.42 * len(truths)))
    figure = Figure(figsize=size, dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=colour, fontsize=9)
    axes.set_xticks(range(len(answers)), answers, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(truths)), truths)
    axes.set(xlabel="Answer", ylabel="Truth")
    axes.set_title(title, parse_math=False, fontsize=11)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure
