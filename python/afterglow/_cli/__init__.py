"""The `afterglow` command."""
