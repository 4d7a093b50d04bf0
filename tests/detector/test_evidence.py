import numpy as np
import pytest

from codecdetect_core.evidence import Chains, Ending, Judge
from codecdetect_core.models.folder import Calibration, ModelClass


def verdict(windows, ending=Ending()):  # noqa: B008  it is frozen
    """Of ten windows that each give these probabilities to these chains."""
    chains = Chains(tuple(ModelClass(chain=tuple(chain.split(">"))) for chain in windows))
    opinions = chains.opinions(np.log(np.tile(np.float32(list(windows.values())), (10, 1))))
    return Judge(chains, Calibration(redundancy=0), ending).verdict(opinions, opinions.weights)


def test_windows_that_agree_rule_out_a_known_rival_but_not_a_strange_codec():
    assert verdict({"g726": 0.8, "g722": 0.1999, "unknown": 0.0001}).confidence > 0.99
    doubtful = verdict({"g726": 0.8, "g722": 0.0001, "unknown": 0.1999})
    assert doubtful.codec == "g726"
    assert (doubtful.confidence, doubtful.scores["unknown"]) == pytest.approx((0.8, 0.2), abs=0.001)


def test_doubt_leaves_the_codec_of_the_header_certain():
    found = verdict({"g729>g711": 0.7, "g711": 0.1, "unknown": 0.2}, Ending("g711"))
    assert found.chain == ("g729", "g711")
    assert found.scores["g711"] == pytest.approx(1)


def test_one_codec_against_the_rest_is_not_doubted():
    assert verdict({"g726": 0.8, "unknown": 0.2}).confidence > 0.99
