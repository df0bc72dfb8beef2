"""From a user's request to a result: one check, a search, a sweep or a theorem."""
