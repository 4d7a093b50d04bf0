"""Fills a template and stores the page. Every value is escaped, and the page may load nothing from anywhere."""

import base64
import hashlib
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import jinja2

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.labels import NO_SPEECH, PCM, UNKNOWN, display_name
from codecdetect_jobs.terminal import clock, percent, printable

# One hue for each family: mobile codecs blue, trunk codecs green, internet codecs purple, file formats warm.
_COLOURS = {
    "amr_nb": "#2563c9",
    "amr_wb": "#173a7a",
    "gsm_fr": "#6db3ee",
    "g711": "#8ccfa3",
    "g722": "#0f5a45",
    "g723_1": "#b5c93c",
    "g726": "#4cc3c0",
    "g729": "#1b8a5a",
    "opus": "#7b45c2",
    "speex": "#c9a3ec",
    "codec2": "#e07ab8",
    "mp3": "#ee8a2b",
    "aac": "#c2412d",
    "vorbis": "#f2c744",
    "ima_adpcm": "#8f5d36",
    PCM: "#c9bfa8",
    UNKNOWN: "#737b87",
}
_OTHER_COLOUR = "#b6bcc6"
_NAMES = {PCM: "No codec found", UNKNOWN: "Unknown", NO_SPEECH: "No speech"}
_DOCTYPE = b"<!doctype html>"


def codec_name(label: str) -> str:
    return _NAMES.get(label) or display_name(label)


def _colour(label: str) -> str:
    return _COLOURS.get(label, _OTHER_COLOUR)


def _share(part: float, whole: float) -> str:
    share = part / whole if whole else 0
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def _hours(seconds: float | None) -> str:
    hours = (seconds or 0) / 3600
    if hours >= 100 or not hours:
        return f"{hours:,.0f}"
    return "<0.01" if hours < 0.005 else f"{hours:.2f}" if hours < 1 else f"{hours:.1f}"


def check_destination(page: str) -> None:
    """A slip of the hand must not put a page over a recording or a table."""
    if not page or storage.is_folder(page):
        raise CodecDetectError(f"--output must name a file, such as {storage.join(page, 'page.html')}.")
    if storage.exists(page):
        with storage.open_read(page) as file:
            if file.read(len(_DOCTYPE)).lower() not in (_DOCTYPE, b""):
                raise CodecDetectError(f"{printable(page)} exists and is no web page, so it is not overwritten.")


def write_page(template: str, page: str, **values: Any) -> None:
    loader = jinja2.PackageLoader("codecdetect_jobs.pages")
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        codec_name=codec_name,
        colour=_colour,
        clock=clock,
        percent=percent,
        share=_share,
        hours=_hours,
        number="{:,}".format,
        khz=lambda hertz, digits=3: f"{round(hertz / 1000, digits):g} kHz",
        text=lambda value: printable(str(value)),
        base64=lambda data: base64.b64encode(data).decode(),
    )
    script = loader.get_source(environment, "player.js")[0]
    html = environment.get_template(template).render(
        **values,
        script=script,
        script_sha256=hashlib.sha256(script.encode()).digest(),
        version=version("codecdetect"),
        made_at=datetime.now(UTC),
    )
    storage.write_bytes(page, html.encode())
