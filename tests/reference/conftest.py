import importlib
import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

# Models stay in the user's Hub cache, though the fixture below moves XDG_CACHE_HOME.
os.environ.setdefault(
    "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface")
)
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
# Spinning threads of PyTorch would starve the command that runs beside them.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# PyTorch needs its own C++ runtime, and the first to be loaded wins.
importlib.import_module("torch")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """Keeps one test's self-test verdicts from another, and from the user's."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
