import shutil

import numpy as np
import pytest
import soundfile

from codecdetect_core import CodecDetectError
from codecdetect_core.channel.history import History
from codecdetect_jobs.corpus import list_corpora, list_noise
from codecdetect_jobs.recipe import Recipe
from codecdetect_jobs.synthetic import RATE, speak
from codecdetect_jobs.transcode import Transcode, read_clips, transcode, unreadable

CONDITION = {"name": "call", "copies": 2, "chain": [["amr_nb", "pcm"], "g711"], "noise": {"kinds": "hum", "snr_db": 20}}


@pytest.fixture
def corpus(tmp_path):
    for speaker in range(3):
        (tmp_path / f"speech/speaker-{speaker}").mkdir(parents=True)
        for take in range(2):
            soundfile.write(tmp_path / f"speech/speaker-{speaker}/{take}.wav", speak(2 * speaker + take, 2), RATE)
    return tmp_path / "speech"


def recipe(path, **changes):
    return Recipe(
        **{"name": "test", "clip_s": 1, "corpora": [{"path": str(path)}], "conditions": [CONDITION]} | changes
    )


def test_clips_carry_their_history_and_a_speaker_keeps_one_split(corpus, tmp_path):
    (corpus / "speaker-0/notes.txt").write_text("a sidecar")
    transcode(recipe(corpus), str(tmp_path / "clips"))
    clips = list(read_clips(str(tmp_path / "clips")))
    assert len(clips) == 24
    assert {tuple(clip["chain"]) for clip in clips} == {("amr_nb", "g711"), ("g711",)}
    assert len({(clip["speaker"], clip["split"]) for clip in clips}) == 3
    for clip in clips:
        assert History.model_validate_json(clip["history"]).chain == clip["chain"]
        assert len(clip["samples"]) == clip["sample_rate"] == 8000 and len(np.unique(clip["samples"])) <= 256


def test_clips_depend_neither_on_the_shard_nor_on_where_the_corpus_is(corpus, tmp_path):
    moved = shutil.copytree(corpus, tmp_path / "elsewhere/speech")

    def audio(path, shard_size):
        items = sorted(list_corpora(recipe(path), ""), key=lambda item: item.entry.path)
        shards = [items[start : start + shard_size] for start in range(0, len(items), shard_size)]
        return sorted(clip for shard in shards for clip in Transcode(recipe(path))(shard)["audio"].to_pylist())

    assert audio(corpus, 6) == audio(moved, 2)


def test_unreadable_and_already_coded_recordings_are_left_out_and_named(corpus, tmp_path):
    (corpus / "broken.wav").write_text("<Error/>")
    soundfile.write(corpus / "coded.wav", speak(0, 2)[::2], 8000, "GSM610")
    transcode(recipe(corpus), str(tmp_path / "clips"))
    failures = dict(unreadable(str(tmp_path / "clips")))
    assert set(failures) == {str(corpus / "broken.wav"), str(corpus / "coded.wav")}
    assert "gsm_fr" in failures[str(corpus / "coded.wav")]
    assert len(list(read_clips(str(tmp_path / "clips")))) == 24


def test_a_speaker_in_two_splits_is_refused(corpus):
    (corpus / "list.csv").write_text("path,speaker,split\nspeaker-0/0.wav,ann,train\nspeaker-0/1.wav,ann,Test\n")
    with pytest.raises(CodecDetectError, match="ann is in both train and test"):
        list_corpora(recipe(corpus / "list.csv"), "")


def test_test_noise_reaches_only_the_test_split(tmp_path):
    (tmp_path / "noise.csv").write_text("path,kind,split\na.wav,car,train\nb.wav,car,test\n")
    heard = {split: list_noise(str(tmp_path / "noise.csv"), split)["car"] for split in ("train", "validation", "test")}
    assert heard == {"train": [f"{tmp_path}/a.wav"], "validation": [f"{tmp_path}/a.wav"], "test": [f"{tmp_path}/b.wav"]}


def test_missing_noise_is_named_before_any_work(corpus, tmp_path):
    noisy = recipe(corpus, conditions=[CONDITION | {"noise": {"kinds": "babble", "snr_db": 5}}])
    with pytest.raises(CodecDetectError, match="needs 'babble'"):
        transcode(noisy, str(tmp_path / "clips"))
    assert not (tmp_path / "clips").exists()


def test_each_channel_keeps_its_own_label(tmp_path):
    loud, quiet = speak(0, 3), speak(1, 3) / 10
    soundfile.write(tmp_path / "call.wav", np.column_stack([loud, quiet]), RATE)

    def clips(*rows):
        (tmp_path / "calls.csv").write_text("\n".join(["path,Channel,codec", *(f"call.wav,{row}" for row in rows)]))
        labelled = recipe(None, corpora=[{"path": str(tmp_path / "calls.csv"), "labelled": True}], conditions=[])
        return [cut for item in list_corpora(labelled, "") for cut in Transcode(labelled).cut(item)]

    found = {(cut.row["codec"], bool(cut.samples.std() > loud.std() / 3)) for cut in clips("0,AMR", "1,G.729")}
    assert found == {("amr_nb", True), ("g729", False)}
    for rows, message in [((",AMR", ",G.729"), "two labels"), (("2,AMR",), "no channel 2"), (("left,AMR",), "'left'")]:
        with pytest.raises(CodecDetectError, match=message):
            clips(*rows)


def test_a_recording_out_of_reach_is_not_left_out_for_good(corpus):
    items = list_corpora(recipe(corpus), "")
    shutil.rmtree(corpus / "speaker-0")
    with pytest.raises(CodecDetectError, match="speaker-0"):
        Transcode(recipe(corpus))(items)


@pytest.mark.parametrize("speakers", [3, 5, 14])
def test_a_small_corpus_always_has_a_speaker_to_validate_on(tmp_path, speakers):
    for speaker in range(speakers):
        (tmp_path / f"{speaker}.wav").touch()
    splits = {item.columns["split"] for item in list_corpora(recipe(tmp_path), "")}
    assert {"train", "validation"} <= splits
