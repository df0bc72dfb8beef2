"""ratecheck's pytest plugin makes a test of each form of each theorem in this module."""

from ratecheck_theorems import catalogue

test_catalogue = catalogue()
