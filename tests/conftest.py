import os

import hypothesis
import pytest

pytest_plugins = ["pytester"]
os.environ.setdefault("OMP_NUM_THREADS", "1")  # with a worker on each core, torch's threads only wait
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--test-seed", type=int, default=0, help="rerun the statistical tests on a fresh seed")


@pytest.fixture(scope="session")
def seed(request):
    return request.config.option.test_seed


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from harness.engines.choice import has_gpu

        if not has_gpu():
            pytest.skip("no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def own_cache(request, tmp_path_factory):
    """The tests leave the user's kernel cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "RATECHECK_CACHE", os.environ.get("RATECHECK_CACHE", str(tmp_path_factory.mktemp("cache")))
        )
        yield
