import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keep compiled code out of the user's cache, and give each test process one BLAS thread."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if "WORKBENCH_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["WORKBENCH_CACHE"] = folder.name


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """Forget the learners that a test defines, or a later comparison of all learners would run them."""
    from workbench.learn import Method

    monkeypatch.setattr(Method, "registry", dict(Method.registry))
