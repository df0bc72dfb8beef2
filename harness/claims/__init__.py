"""The kinds of claim, and the loop that decides them."""
