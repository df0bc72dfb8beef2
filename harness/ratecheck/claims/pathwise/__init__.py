"""Claims about what each path does: almost sure limits, recurrence and hitting times."""
