"""What a check returns, and its JSON form."""
