"""What every process shows of itself: health, readiness, metrics and logs."""
