import pytest

from benchmarks.calls import make_call


@pytest.fixture(scope="session")
def call(tmp_path_factory):
    """Four seconds of speech that went through AMR, stored as G.711."""
    return make_call(tmp_path_factory.mktemp("call") / "call.wav", 4)
