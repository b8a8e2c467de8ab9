"""`afterglow.verify`."""
