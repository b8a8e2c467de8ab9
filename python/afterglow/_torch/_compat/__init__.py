"""PyTorch's private names, so that a release which drops one fails here, on import."""

from afterglow._torch._compat.versions import warn_unless_tested

warn_unless_tested()
