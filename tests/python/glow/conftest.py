import pytest

from torch_glow import _compat
from torch_glow._bridge import native


@pytest.fixture(autouse=True)
def _same_glow_settings_for_every_test():
    before = native.current_settings()
    yield
    native.set_settings(before)
    _compat.select_legacy_executor()
