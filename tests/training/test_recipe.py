from pathlib import Path

import pytest

from codecdetect_core import CodecDetectError
from codecdetect_jobs.cli.pipeline import parse_changes
from codecdetect_jobs.recipe import load_recipe

RECIPE = """
name = "calls"
[[corpora]]
path = "spéech"
[[conditions]]
name = "one"
chain = [["G.729", "PCMU", { codec = "AMR-NB", bitrate_kbps = 12.2 }]]
"""


def load(folder, text=RECIPE, encoding="utf-8", **values):
    (folder / "recipe.toml").write_bytes(text.encode(encoding))
    return load_recipe(str(folder / "recipe.toml"), values)


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[2] / "recipes").glob("*.toml")), ids=lambda path: path.name
)
def test_every_committed_recipe_loads(path):
    assert load_recipe(str(path)).corpora


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_recipe_loads_however_it_was_saved(tmp_path, encoding):
    recipe = load(tmp_path, RECIPE.replace("\n", "\r\n"), encoding)
    assert recipe.corpora[0].path == str(tmp_path / "spéech")
    assert recipe.conditions[0].codec_names() == {"g729", "g711", "amr_nb"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RECIPE + "[training]\nepoch = 3", "training.epoch: no such key here; did you mean epochs"),
        (RECIPE.replace("G.729", "G.792"), "'G.792' is not a codec label"),
        (RECIPE.replace("12.2", "12.4"), "amr_nb has no such rate"),
        (RECIPE + '[model]\nkind = "gru"', "only go with each other"),
        (RECIPE + '[model]\nkind = "svm"\n[features]\nkind = "thesis"', "features.moments = true"),
        (RECIPE + '[[conditions]]\nname = "one"', "two conditions are named 'one'"),
        ('extends = "recipe.toml"', "extends itself"),
        ("name = ", "not valid TOML"),
        ("", "corpora: Field required"),
    ],
)
def test_a_faulty_recipe_gets_a_message_that_names_the_fault(tmp_path, text, message):
    with pytest.raises(CodecDetectError, match=message):
        load(tmp_path, text)


def test_tables_merge_from_the_extended_recipe_and_every_condition(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/base.toml").write_text(RECIPE + "[training]\nepochs = 3\nbatch_size = 8")
    recipe = load(tmp_path, 'extends = "base/base.toml"\n[training]\nepochs = 5\n[every_condition]\nreverb = 0.5')
    assert (recipe.training.epochs, recipe.training.batch_size, recipe.conditions[0].reverb) == (5, 8, 0.5)
    assert recipe.corpora[0].path == str(tmp_path / "base/spéech")


def test_set_changes_keys_with_paths_from_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    recipe = load(tmp_path, **parse_changes(["training.epochs=3", "corpora.0.path=my calls.csv"]))
    assert (recipe.training.epochs, recipe.corpora[0].path) == (3, str(tmp_path.parent / "my calls.csv"))
