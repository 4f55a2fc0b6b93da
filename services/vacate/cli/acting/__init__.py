"""The work behind the commands that send intents. It is slow to import, so they do that when they run."""
