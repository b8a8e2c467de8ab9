"""All that needs PyTorch. The modules at this level are the entry points."""
