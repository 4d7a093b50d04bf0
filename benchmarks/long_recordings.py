"""Time and memory of `codecdetect classify` for a ten-hour recording, beside a three-minute one, in each format.

python benchmarks/long_recordings.py [--hours 10] [--timeline] [FORMAT...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

FORMATS = {
    "g711.wav": "-c:a pcm_mulaw",
    "gsm.wav": "-c:a libgsm_ms",
    "constant.mp3": "-b:a 16k",
    "varying.mp3": "-q:a 6",
    "lossless.flac": "-compression_level 0",
    "opus.ogg": "-c:a libopus -b:a 12k",
    "opus.webm": "-c:a libopus -b:a 12k",
    "aac.m4a": "-ar 16000 -b:a 24k",
    "nb.amr": "-b:a 12200",
}
SHORT_S = 180
# In a process of its own, since a child's peak memory starts at its parent's.
SPEAK = f"""
import sys, soundfile
from codecdetect_jobs import synthetic
soundfile.write(sys.argv[1], synthetic.speak(0, {SHORT_S}), synthetic.RATE)
"""


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def measure(path, *options):
    command = [sys.executable, "-c", "from codecdetect_jobs.cli import main; main()", "classify", path, *options]
    process = subprocess.Popen([*command, "--format", "jsonl"], stdout=subprocess.PIPE)
    row = json.loads(process.stdout.read())
    usage = os.wait4(process.pid, 0)[2]
    cpu_s = usage.ru_utime + usage.ru_stime
    return f"{row['duration_s']:8.0f} s long: {cpu_s:5.2f} s of CPU, {usage.ru_maxrss / 1024:3.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(FORMATS), metavar="FORMAT", help=", ".join(FORMATS))
    parser.add_argument("--hours", type=float, default=10)
    parser.add_argument("--timeline", action="store_true", help="which takes a minute or so for each format")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        speech = Path(scratch, "speech.wav")
        subprocess.run([sys.executable, "-c", SPEAK, speech], check=True)
        for name in options.formats:
            short, long = Path(scratch, f"short-{name}"), Path(scratch, name)
            ffmpeg("-i", speech, "-ar", 8000, *FORMATS[name].split(), short)
            # FLAC's frames are numbered, so they can't just be repeated.
            coding = FORMATS[name] if name.endswith("flac") else "-c copy"
            ffmpeg("-stream_loop", round(options.hours * 3600 / SHORT_S) - 1, "-i", short, *coding.split(), long)
            timeline = ["--timeline"] * options.timeline
            print(f"{name:14}", measure(short, *timeline), measure(long, *timeline), flush=True)
            long.unlink()


if __name__ == "__main__":
    main()
