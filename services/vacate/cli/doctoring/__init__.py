"""The checks of `vacate doctor`. They change nothing."""
