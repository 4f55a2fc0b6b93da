"""The fleet page and its JSON API. Both only read."""
