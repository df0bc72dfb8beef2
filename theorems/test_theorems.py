"""ratecheck's pytest plugin makes a test of each form of each theorem in this module."""

from theorems import catalogue

test_catalogue = catalogue()
