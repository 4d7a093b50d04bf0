"""Times each row of docs/speed.md beside its baseline. Run it on an otherwise idle machine."""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import psutil
import soundfile
import torch
import typer

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import speed_baseline
from benchmarks.accuracy import codec_is_right
from benchmarks.accuracy_sets import STORAGE, Maker, build, build_set, calls
from codecdetect_core import Detector
from codecdetect_core.audio import open_recording
from codecdetect_core.codecs.encoders import encode_and_decode
from codecdetect_core.codecs.trips import resample, to_int16
from codecdetect_core.features.papers import SharmaFrontEnd, ThesisFrontEnd
from codecdetect_jobs import register_udf
from codecdetect_jobs.corpus import list_corpora
from codecdetect_jobs.recipe import Recipe
from codecdetect_jobs.runner import spark_session
from codecdetect_jobs.transcode import Transcode

COMMAND = [str(Path(sys.executable).with_name("codecdetect")), "classify"]
Row = tuple[str, str, str]


def cpu_s() -> float:
    """Of this process and of all that it has waited for."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def ms_each(work: Callable[[Any], object], inputs: Sequence[Any], rounds: int = 3) -> float:
    """CPU time for one input: the median of some rounds, after a first call that warms up."""
    work(inputs[0])
    times = []
    for _ in range(rounds):
        started = cpu_s()
        for each in inputs:
            work(each)
        times.append(1000 * (cpu_s() - started) / len(inputs))
    return statistics.median(times)


def _read_first_look(path: str) -> None:
    with Path(path).open("rb") as file, open_recording(file) as recording:
        recording.read_many(
            [recording.frames * place // 7 for place in range(1, 7)], round(0.4 * recording.sample_rate)
        )


def formats(detector: Detector, sets: dict[str, list[dict]]) -> Iterator[str]:
    torch.set_num_threads(1)
    gru = torch.nn.GRU(74, 128)
    yield (
        "| Stored as | Baseline, ms | codecdetect, ms | Times faster | Right | Seconds judged | Floor, ms |\n"
        + "|---" * 7
        + "|"
    )
    for name, truths in sets.items():
        paths = [truth["path"] for truth in truths]
        ours, floor = ms_each(detector.classify, paths), ms_each(_read_first_look, paths)
        # libsndfile reads no M4A, so the baseline is spared the decoding there.
        readable = [truth["path"] for truth in sets["PCM WAV"]] if name == "M4A" else paths
        theirs = ms_each(lambda path: speed_baseline.classify(path, gru), readable[:12])
        results = [detector.classify(path)[0] for path in paths]
        right = sum(map(codec_is_right, truths, results))
        judged = statistics.mean(result.analysed_s or 0 for result in results)
        times = f"{theirs:.1f} | {ours:.1f} | {theirs / ours:.1f}"
        yield f"| {name} | {times} | {right}/{len(paths)} | {judged:.1f} | {floor:.2f} |"


def _command(*arguments: str) -> tuple[float, float]:
    """CPU and wall-clock seconds."""
    cpu, wall = cpu_s(), time.perf_counter()
    subprocess.run(
        [*COMMAND, *arguments, "--format", "jsonl"], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    return cpu_s() - cpu, time.perf_counter() - wall


def _spark_cpu_s() -> float:
    return sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))


def interfaces(detector: Detector, paths: list[str], folder: Path) -> Iterator[Row]:
    """Start-up is taken out by subtracting a short run from a long one."""
    copies = {"few": 2, "many": 2 + 600 // len(paths)}
    for name, count in copies.items():
        (folder / name).mkdir()
        for index, path in enumerate(paths * count):
            (folder / name / f"{index}.wav").hardlink_to(path)
    extra = len(paths) * (copies["many"] - copies["few"])
    one, two = (
        np.subtract(*(_command(str(folder / name), "--workers", workers) for name in ("many", "few")))
        for workers in "12"
    )
    command_ms = 1000 * one[0] / extra
    yield "The command, for each call", "", f"{command_ms:.2f} ms"
    yield "Two cores against one", "1.8 times", f"{one[1] / two[1]:.2f} times"
    decoded = [soundfile.read(path, dtype="int16") for path in paths]
    per_call = {
        "`Detector.classify`": ms_each(detector.classify, paths),
        "`classify_samples`": ms_each(lambda audio: detector.classify_samples(*audio), decoded),
    }
    with spark_session("local[1]") as spark:
        register_udf(spark)
        used = []
        for name in ("few", "many", "few", "many"):  # the first two warm the JVM up
            spark.createDataFrame([(str(path),) for path in (folder / name).iterdir()], "path string").coalesce(
                1
            ).createOrReplaceTempView("calls")
            started = _spark_cpu_s()
            spark.sql("SELECT detect_codec(path) FROM calls").write.format("noop").mode("overwrite").save()
            used.append(_spark_cpu_s() - started)
    per_call["`detect_codec`, the JVM included"] = 1000 * (used[3] - used[2]) / extra
    for name, ms in per_call.items():
        yield name, "within 25% of the command", f"{ms:.2f} ms ({ms / command_ms - 1:+.0%})"


def single_recording(detector: Detector, paths: list[str]) -> Iterator[Row]:
    wall_s = statistics.median(_command(paths[0])[1] for _ in range(5))
    # Asked from a small process, since a child's peak counts what its parent held when it forked.
    probe = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak_mb = int(subprocess.check_output([sys.executable, "-c", probe, *COMMAND, paths[0]])) / 1024
    yield "`codecdetect classify one.wav`, cold", "under 1 s and 250 MB", f"{wall_s:.2f} s, {peak_mb:.0f} MB"
    timeline_ms = ms_each(lambda path: detector.classify(path, timeline=True), paths[:8])
    yield "`--timeline`", "1,000 times real time", f"{180_000 / timeline_ms:,.0f} times"


def features(speech: list[np.ndarray]) -> Iterator[Row]:
    theirs = ms_each(speed_baseline.features, [each.astype(float) for each in speech])
    ours = ms_each(lambda samples: ThesisFrontEnd().frames(samples, 8000), speech)
    yield (
        "The thesis's 74 features, 9.6 s",
        "5 times the baseline",
        f"{theirs / ours:.1f} times ({ours:.1f} against {theirs:.1f} ms)",
    )
    sharma_ms = ms_each(lambda samples: SharmaFrontEnd().frames(samples, 8000), speech)
    yield "Sharma's features", "300 times real time", f"{9600 / sharma_ms:,.0f} times"


def transcoding(data: Path) -> Iterator[Row]:
    """The bare encoders get the same clips and settings, ready at the right rate, in as few calls."""
    condition = {
        "name": "all",
        "copies": 2,
        "chain": [["g711", "g723_1", "g729", "gsm_fr", "amr_nb", "amr_wb", "speex", "opus", "mp3"]],
    }
    corpus = {"path": str(data / "speech/manifest.csv"), "include": ["emodb"]}
    recipe = Recipe(name="speed", corpora=[corpus], conditions=[condition])
    step, items = Transcode(recipe), list_corpora(recipe, "")[:4]
    cuts = [cut for item in items for cut in step.cut(item)]
    codings = [cut.history.codings[0] for cut in cuts]
    clips = [
        to_int16(resample(cut.samples, cut.sample_rate, coding.sample_rate))
        for cut, coding in zip(cuts, codings, strict=True)
    ]
    bare, ours = ms_each(lambda _: encode_and_decode(clips, codings), [0], 1), ms_each(step, [items], 1)
    yield (
        "`transcode`",
        "80% of the bare encoders' speed",
        f"{bare / ours:.0%} ({3000 * len(clips) / ours:.0f} times real time)",
    )


def main(
    data: Annotated[Path, typer.Argument(help="Holds speech/ and noise/ with their manifests.")],
    split: Annotated[str, typer.Option(help="Tune on `validation` only.")] = "test",
    count: Annotated[int, typer.Option(help="Three-minute calls in each format.")] = 30,
    work: Annotated[Path, typer.Option(help="Where the recordings are kept between runs.")] = Path("out/accuracy"),
    formats_only: bool = False,
) -> None:
    maker, detector = Maker(data, split, "speed"), Detector()
    stored = build(work.absolute() / split / f"speed-{count}", lambda: calls(maker, count, tuple(STORAGE)))
    sets = {storage: [truth for truth in stored if truth["storage"] == storage] for storage in STORAGE}
    print(
        *formats(detector, sets | {"3 s clips, PCM WAV": build_set("thesis", data, split, work)[:120]}),
        sep="\n",
        flush=True,
    )
    if formats_only:
        return
    paths = [truth["path"] for truth in sets["G.711 WAV"]]
    speech = [soundfile.read(path, 76_928, 800_000, dtype="float32")[0] for path in paths[:6]]
    print("\n| Work | Target | Measured |\n|---|---|---|")
    with tempfile.TemporaryDirectory(dir=work) as folder:
        for rows in (
            single_recording(detector, paths),
            interfaces(detector, paths, Path(folder)),
            features(speech),
            transcoding(data),
        ):
            for row in rows:
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    typer.run(main)
