"""Runs of many paths that grow until a verdict can be given, within a budget."""
