"""What `explain`, `profile` and `verify` return, and progress. Imports no PyTorch."""
