"""The demo: a story, the objects that it needs, and a narrator that reads out the log."""
