"""Builds the test sets, scores a model on them, and prints the table of docs/accuracy.md."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import soundfile
import typer
from scipy.stats import binomtest

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.accuracy_sets import SETS, SNRS_DB, build_set
from codecdetect_core import Detector, Result
from codecdetect_core.labels import PCM, UNKNOWN
from codecdetect_jobs.tables import iter_rows

Truth = dict[str, Any]
Scored = list[tuple[Truth, Result]]
Check = Callable[[Truth, Result], bool]
CONFIDENT = 0.9


def _first(truth: Truth) -> str:
    return truth["chain"][0] if truth["chain"] else PCM


def codec_is_right(truth: Truth, result: Result) -> bool:
    if "both" in truth:
        return result.codec in truth["both"]
    if truth.get("may_follow_others"):  # only the last codec is known
        return truth_is_in_chain(truth, result)
    return result.codec == _first(truth)


def chain_is_right(truth: Truth, result: Result) -> bool:
    return result.status == "ok" and result.chain == truth["chain"]


def _rate_is_right(truth: Truth, result: Result) -> bool:
    return chain_is_right(truth, result) and result.bitrate_kbps == truth["bitrate_kbps"]


def truth_is_in_chain(truth: Truth, result: Result) -> bool:
    return result.status == "ok" and _first(truth) in (result.chain or [PCM])


def _both_are_found(truth: Truth, result: Result) -> bool:
    return {result.codec, *result.also_found} == set(truth["both"])


def _is_confident(truth: Truth, result: Result) -> bool:
    return result.codec != UNKNOWN and (result.confidence or 0) >= CONFIDENT


def _splice_is_right(truth: Truth, result: Result) -> bool:
    changes = [segment.start_s for segment in (result.segments or [])[1:]]
    wanted = [truth["splice_s"], truth["splice_s"] + 3] if truth["splice_s"] else []
    return len(changes) == len(wanted) and all(abs(a - b) <= 1 for a, b in zip(changes, wanted, strict=True))


def _stored_as(storage: str) -> Callable[[Truth], bool]:
    return lambda truth: truth["storage"] == storage


def _spliced(wanted: bool) -> Callable[[Truth], bool]:
    return lambda truth: bool(truth["splice_s"]) == wanted


def _mistake(truth: Truth, result: Result) -> str:
    answer = ">".join(result.chain + result.also_found) or result.codec or result.status
    return f"{'>'.join(truth.get('both') or truth['chain'])}@{truth.get('bitrate_kbps')} as {answer}"


# title, set, which of its cases, what counts as a hit, target
ROWS: list[tuple[str, str, Callable[[Truth], bool], Check, str]] = [
    ("The thesis's six codecs, 3 s", "thesis", bool, codec_is_right, "99.5%"),
    ("Sharma's nine conditions at 15 to −5 dB, 3 s: the chain", "sharma", bool, chain_is_right, "97.5%"),
    ("The same: chain and rate", "sharma", bool, _rate_is_right, "96%"),
    ("All 16 labels, mixed bit rates, 6 s", "labels", bool, codec_is_right, "97%"),
    ("Low-rate codecs after gain and resampling, off the grid, 10 s", "resampled", bool, codec_is_right, "98%"),
    ("The exact chain, stored as G.711, 30 s", "stored", _stored_as("G.711 WAV"), chain_is_right, "99%"),
    ("The exact chain, stored as MP3 32k, 30 s", "stored", _stored_as("MP3"), chain_is_right, "98%"),
    ("The exact chain, stored as GSM WAV, 30 s", "stored", _stored_as("GSM WAV"), chain_is_right, "85%"),
    ("Three-minute calls with ringing and a prompt, as G.711 or MP3", "calls", bool, codec_is_right, "96%"),
    ("Mono calls of two parties: both codecs found", "two_parties", bool, _both_are_found, "90%"),
    ("Other people's clips, to 64 kbit/s: the truth is in `chain`", "third_party", bool, truth_is_in_chain, "95%"),
    ("Codecs left out of training: a wrong label at 0.9 or more", "left_out", bool, _is_confident, "at most 2%"),
    ("A 3 s splice in 20 s, both ends within 1 s", "splices", _spliced(True), _splice_is_right, "90%"),
    ("Untouched 20 s clips with no splice invented", "splices", _spliced(False), _splice_is_right, "100%"),
]  # fmt: skip


def third_party(data: Path) -> Iterator[Truth]:
    for row in iter_rows(data / "third_party/truth.csv"):
        if row["codec"] == PCM or float(row["bitrate_kbps"]) <= 64:
            follows = row["earlier_codecs_possible"] != "unlikely"
            yield {"path": row["path"], "chain": [row["codec"]] * (row["codec"] != PCM), "may_follow_others": follows}


def share(hits: list[bool], *, interval: bool = False) -> str:
    if not hits:
        return "none"
    text = f"{sum(hits) / len(hits):.1%} ({sum(hits)}/{len(hits)})"
    low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return f"{text} | {100 * low:.1f}–{100 * high:.1f}" if interval else text


def print_table(scored: dict[str, Scored], *, errors: bool) -> None:
    print("| Test | Target | Measured | 95% interval | Answers at 0.9 or more | Of those, right |\n" + "|---" * 6 + "|")
    for title, name, belongs, check, target in ROWS:
        cases = [case for case in scored.get(name, []) if belongs(case[0])]
        if not cases:
            continue
        confident = [case for case in cases if _is_confident(*case)]
        doubt = f"{len(confident) / len(cases):.0%} | {share([codec_is_right(*case) for case in confident])}"
        doubt = " | " if name in ("left_out", "splices") or check is _rate_is_right else doubt
        print(f"| {title} | {target} | {share([check(*case) for case in cases], interval=True)} | {doubt} |")
        if errors:
            wrong = Counter(
                _mistake(truth, result) for truth, result in cases if check(truth, result) == (name == "left_out")
            )
            print("   ", *(f"{count}× {error};" for error, count in wrong.most_common(10)), file=sys.stderr)


def draw_pictures(detector: Detector, scored: dict[str, Scored], folder: Path) -> None:
    from matplotlib.figure import Figure

    def percent(cases: Scored, check: Check) -> float:
        return 100 * sum(check(*case) for case in cases) / max(1, len(cases))

    def opening(truth: Truth, seconds: float) -> tuple[Truth, Result]:
        samples, rate = soundfile.read(truth["path"], dtype="int16")
        return truth, detector.classify_samples(samples[: round(seconds * rate)], rate)[0]

    figure = Figure(figsize=(9, 3.3), layout="constrained")
    by_length, by_snr = figure.subplots(1, 2)
    for name, label, lengths in (
        ("thesis", "The thesis's six", (1, 1.5, 2, 3)),
        ("labels", "All 16 labels", (1, 1.5, 2, 3, 4.5, 6)),
    ):
        points = [
            percent([opening(truth, seconds) for truth, _ in scored[name]], codec_is_right) for seconds in lengths
        ]
        by_length.plot(lengths, points, "o-", label=label)
    for label, check in (("Chain", chain_is_right), ("Chain and rate", _rate_is_right)):
        points = [percent([case for case in scored["sharma"] if case[0]["snr_db"] == snr], check) for snr in SNRS_DB]
        by_snr.plot(SNRS_DB, points, "o-", label=label)
    by_length.set(xlabel="Clip length (s), pauses included", ylabel="Right (%)", title="By length")
    by_snr.set(xlabel="SNR (dB)", xticks=SNRS_DB, title="By noise: Sharma's nine conditions, 3 s")
    for axes in (by_length, by_snr):
        axes.set_ylim(axes.get_ylim()[0] - 3, 100.5)  # room for the legend
        axes.legend(frameon=False, loc="lower right")
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(folder / "accuracy.png", dpi=110)


def main(
    data: Annotated[Path, typer.Argument(help="Holds speech/ and noise/ with their manifests, and third_party/.")],
    split: Annotated[str, typer.Option(help="Study errors and choose settings on `validation` only.")] = "test",
    model: str | None = None,
    work: Annotated[Path, typer.Option(help="Where the sets are kept between runs.")] = Path("out/accuracy"),
    scale: Annotated[float, typer.Option(help="Multiplies each set's size.")] = 1.0,
    only: Annotated[list[str] | None, typer.Option(help=f"Of {', '.join(SETS)} and third_party.")] = None,
    errors: Annotated[bool, typer.Option(help="List each row's commonest errors.")] = False,
    pictures: Annotated[Path | None, typer.Option(help="A folder for accuracy.png.")] = None,
) -> None:
    detector, scored = Detector(model), {}
    for name in only or [*SETS, "third_party"]:
        truths = third_party(data) if name == "third_party" else build_set(name, data, split, work, scale)
        scored[name] = [(truth, detector.classify(truth["path"], timeline=name == "splices")[0]) for truth in truths]
    print_table(scored, errors=errors)
    if pictures:
        draw_pictures(detector, scored, pictures)


if __name__ == "__main__":
    typer.run(main)
