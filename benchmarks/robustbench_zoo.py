"""Makes the robustbench package's networks importable. Import this before any of its modules.

Release 1.1.1 does not import as installed: its `__init__` needs an `autoattack` module that its dependencies
lack, and its image loader needs `pkg_resources`. The networks need neither, so both files are skipped.
"""

import importlib.util
import sys
from unittest import mock

_spec = importlib.util.find_spec("robustbench")
if _spec is None:
    raise ModuleNotFoundError("robustbench is not installed; see docs/importing.md", name="robustbench")
sys.modules.setdefault("robustbench", importlib.util.module_from_spec(_spec))
sys.modules.setdefault("robustbench.loaders", mock.Mock())

from robustbench.data import get_preprocessing  # noqa: E402
from robustbench.model_zoo import model_dicts  # noqa: E402
from robustbench.model_zoo.enums import BenchmarkDataset, ThreatModel  # noqa: E402

__all__ = ["BenchmarkDataset", "ThreatModel", "get_preprocessing", "model_dicts"]
