"""What the two compiled back ends share."""
