"""The papers' published figures, and Markdown tables that set ours beside them."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

SPLITS = {"held_out": "Unseen speakers", "test": "Unseen corpora"}
Result = dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    title: str
    published: Sequence[float | None] = ()  # in the order of the recipe's trials; none where the paper only has a plot
    beside_shipped: bool = False
    short_inputs: bool = False


# The thesis's figures are F1 on its validation set, and where it has both, on its test set.
# fmt: off
EXPERIMENTS = {
    "sharma": Experiment("Sharma, table 1", [0.919, 0.949, 0.984, 0.971, 0.970, 0.990, 0.980, 0.982],
                         beside_shipped=True),
    "thesis-best": Experiment("Jon, table 5.6", [0.9089, 0.9793], beside_shipped=True),
    "thesis-baseline": Experiment("Jon, table 5.1", [0.9358, 0.9406, 0.9309, 0.8609]),
    "thesis-width": Experiment("Jon, figure 5.3"),
    "thesis-activation": Experiment("Jon, figure 5.4"),
    "thesis-dropout": Experiment("Jon, table 5.2", [
        0.9299, 0.9308, 0.9355, 0.9399, 0.9409, 0.9440, 0.9413, 0.9414, 0.9193, 0.6083,
        0.9357, 0.9413, 0.9202, 0.8247, 0.7853, 0.7648, 0.6457, 0.3754, 0.2315, None,
    ]),
    "thesis-frame-size": Experiment("Jon, figure 5.6"),
    "thesis-training-size": Experiment("Jon, table 5.3", [
        0.9189, 0.9444, 0.9538, 0.9609,
        0.9145, 0.9455, 0.9669, 0.9808,
    ]),
    "thesis-lstm": Experiment("Jon, table 5.4", [0.9705, 0.9711]),
    "thesis-feature-alone": Experiment("Jon, table 5.7", [
        0.5933, 0.5752, 0.6083, 0.4435, 0.4333, 0.4950, 0.3450, 0.1310, 0.1410, 0.1843, 0.3974, 0.6450,
        0.7145, 0.7226, 0.6541, 0.5406, 0.4150, 0.6180, 0.3013, None, None, 0.0793, 0.3991, 0.8040,
        0.9264, 0.7253, 0.8610, 0.9176, 0.5247, 0.7111, 0.8851, None, None, 0.1887, 0.1887, 0.8908,
    ]),
    "thesis-feature-removed": Experiment("Jon, figure 5.9"),
    "thesis-production": Experiment("Jon, table 5.8 (validation set)", [0.8848, 0.9060, 0.7765]),
    "thesis-short-input": Experiment("Jon, table 5.9", short_inputs=True),
    "thesis-tandem": Experiment("Jon, tables 5.10 and 5.11"),
}
# fmt: on
_GRU_BY_SECONDS = {"12.8": 0.9428, "9.6": 0.8942, "6.4": 0.7105, "3.2": 0.6116}


def trial_name(trial: Result) -> str:
    """The kind of model, and what the experiment varies."""
    varied = [
        f"{key.rpartition('.')[2]} {value if isinstance(value, str) else json.dumps(value)}"
        for key, value in trial["values"].items()
        if key not in ("model", "model.kind", "features.moments", "training.epochs")
    ]
    return ", ".join([trial.get("kind", "failed"), *varied])


def sharma_measure(trial: Result) -> str:
    return "bitrate" if trial["values"].get("training.bitrates") else "chain"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _f1(scores: Result) -> list[str]:
    return [f"{scores[split]['codec']['macro_f1']:.3f}" if split in scores else "" for split in SPLITS]


def _thesis(result: Result, experiment: Experiment) -> list[str]:
    rows, short = [], []
    for trial, published in zip_longest(result["trials"], experiment.published[: len(result["trials"])]):
        cells = [f"{trial['training_clips']:,}", *_f1(trial["scores"])] if "scores" in trial else [""] * 3
        rows.append([trial_name(trial), f"{published:.3f}" if published else "", *cells])
        for seconds, scores in trial.get("short_inputs", {}).items():
            published = f"{_GRU_BY_SECONDS[seconds]:.3f}" if trial["kind"] == "gru" else ""
            short.append([trial_name(trial), f"{seconds} s", published, *_f1(scores)])
    if "shipped" in result:
        rows.append([result["shipped"]["model"], "", "", *_f1(result["shipped"]["scores"])])
    by_length = [_table(["Macro F1", "Input", "Published", *SPLITS.values()], short)] if short else []
    return [_table(["Macro F1", "Published", "Training clips", *SPLITS.values()], rows), *by_length]


def _tandem(result: Result, experiment: Experiment) -> list[str]:
    found = []
    for trial in (trial for trial in result["trials"] if "scores" in trial):
        for split, title in SPLITS.items():
            confusion = trial["scores"][split]["chain"]["confusion"]
            answers = sorted({answer for row in confusion.values() for answer in row})
            rows = ([truth, *(str(row.get(answer, 0)) for answer in answers)] for truth, row in confusion.items())
            found += [f"{trial_name(trial)}; {title.lower()}:", _table(["Truth", *answers], rows)]
    return found


def _rates(scores: Result) -> str:
    """The hit rate; and for one class against the rest, the false positives and negatives, as shares of all clips."""
    cell = f"{scores['accuracy']:.1%}"
    if rest := scores["classes"].get("unknown"):  # its misses are the class's false positives
        cell += f" ({rest['false_negatives'] / scores['count']:.1%}, {rest['false_positives'] / scores['count']:.1%})"
    return cell


def _sharma(result: Result, experiment: Experiment) -> list[str]:
    detectors = [
        (trial_name(trial), f"{published:.1%}", sharma_measure(trial), trial)
        for trial, published in zip(result["trials"], experiment.published, strict=False)
        if "scores" in trial
    ]
    shipped = result["shipped"]
    detectors += [(f"{shipped['model']}, {measure}", "", measure, shipped) for measure in ("bitrate", "chain")]
    snrs = list(shipped["scores"]["test"]["by"]["snr_db"])
    overall, by_snr = [], []
    for name, published, measure, trial in detectors:
        scores, features = trial["scores"], trial.get("features", [])
        rates = [_rates(scores[split][measure]) if split in scores else "" for split in SPLITS]
        overall.append([name, published, *rates, str(len(features) or ""), "".join(features[:1])])
        by_snr.append([name, *(_rates(scores["test"]["by"]["snr_db"][snr][measure]) for snr in snrs)])
    return [
        _table(["Hits (false positives, negatives)", "Published", *SPLITS.values(), "Features", "Best"], overall),
        _table([f"{SPLITS['test']}, by SNR in dB", *snrs], by_snr),
    ]


def tables(results: dict[str, Result]) -> str:
    blocks = []
    for name, result in results.items():
        first = next(trial for trial in result["trials"] if "scores" in trial)
        counts = {"training": first["training_clips"]} | {s: first["scores"][s]["codec"]["count"] for s in SPLITS}
        settings = [f"Size {result['size']:g}", *["small budget"] * result.get("small", False), *result["changes"]]
        settings += ["synthetic speech"] * result["synthetic"]
        blocks += [
            f"## {name}: {EXPERIMENTS[name].title}",
            f"{', '.join(settings)}. Clips: {', '.join(f'{count:,} {split}' for split, count in counts.items())}.",
            *{"sharma": _sharma, "thesis-tandem": _tandem}.get(name, _thesis)(result, EXPERIMENTS[name]),
        ]
    return "\n\n".join(blocks) + "\n"
