"""What the command line and the fleet page read. It needs nothing but Postgres."""
