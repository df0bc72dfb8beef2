"""What the pytest plugin does once a check has been collected."""

from ratecheck.testing.fixture import Fixture
from ratecheck.testing.suite import Suite

__all__ = ["Fixture", "Suite"]
