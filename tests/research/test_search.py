import re
import tomllib
from pathlib import Path

import pytest
from pydantic import ValidationError

from codecdetect_jobs.recipe import load_recipe
from codecdetect_jobs.search import Search

RECIPES = Path(__file__).parents[2] / "recipes"


def tried(text, seed=0):
    search = Search.model_validate(tomllib.loads(text))
    return [search.values(point) for point in search.points(seed)]


def test_a_grid_crosses_its_cases_with_its_space_however_keys_are_quoted():
    cases = 'cases = [{ model = { kind = "svm" }, features.moments = true }, { model.units = 8 }]\n'
    expected = [
        {"model": {"kind": "svm"}, "features.moments": True, "training.share": 0.5},
        {"model": {"kind": "svm"}, "features.moments": True, "training.share": 1},
        {"model.units": 8, "training.share": 0.5},
        {"model.units": 8, "training.share": 1},
    ]
    assert tried(cases + "space.training.share = [0.5, 1]") == expected
    assert tried(cases + 'space."training.share" = [0.5, 1]') == expected


def test_a_random_search_repeats_itself_and_keeps_to_its_ranges():
    text = """
        method = "random"
        trials = 200
        space.model.layers = { min = 1, max = 3 }
        space.training.learning_rate = { min = 1e-4, max = 1.0, log = true }
    """
    values = tried(text)
    assert values == tried(text) != tried(text, seed=1)
    assert {each["model.layers"] for each in values} == {1, 2, 3}
    rates = sorted(each["training.learning_rate"] for each in values)
    assert 1e-4 <= rates[0] < 3e-3 < rates[100] < 3e-2 < rates[-1] <= 1


def test_a_random_search_tries_no_point_twice():
    assert len(tried('method = "random"\nspace.model.units = [8, 16, 32]')) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("asha = true", "needs a `space`"),
        ("space.model.units = []", "model.units has no values"),
        ("space.model.units = { min = 1, max = 9 }", "a grid needs a list"),
        ('method = "random"\nspace.model.l1 = { min = 0, max = 1.0, log = true }', "start above 0"),
        ('method = "bayes"\nspace.features.overlap = { min = 0, max = 0.5 }', "changes the data"),
    ],
)
def test_an_unusable_search_is_refused(text, message):
    with pytest.raises(ValidationError, match=message):
        tried(text)


@pytest.mark.parametrize(
    "path",
    [RECIPES / "demo-gru.toml", RECIPES / "papers/sharma.toml", *sorted(RECIPES.glob("papers/thesis-*.toml"))],
    ids=lambda path: path.stem,
)
def test_every_trial_of_a_committed_sweep_is_a_recipe_of_its_own(path):
    recipe = load_recipe(str(path))
    points = recipe.search.points(recipe.seed)
    assert len({recipe.changed(recipe.search.values(point)).model_dump_json() for point in points}) == len(points) > 0


def test_the_manual_shows_searches_that_work():
    examples = re.findall(r"```toml\n(.*?)```", (RECIPES.parent / "docs/tuning.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        recipe = load_recipe(str(RECIPES / "demo-gru.toml"), tomllib.loads(example))
        assert (
            len({recipe.changed(recipe.search.values(point)).model_dump_json() for point in recipe.search.points(0)})
            > 1
        )
