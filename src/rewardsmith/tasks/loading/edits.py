"""Finds the files that may decide how a task behaves, though neither its source nor a version covers them."""

import ast
import os
from importlib.util import find_spec
from pathlib import Path

from rewardsmith.tasks.loading.sources import TaskSources

_SIMULATOR_FILES = (".py", ".xml", ".urdf")
_INSTALL_S = 60


def named_files(sources: TaskSources) -> list[Path]:
    """Those whose names stand in its text, such as a MuJoCo model. Some may be files that it only writes."""
    found = set()
    for path, text in sources.files():
        texts = (node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant))
        found |= {
            folder / name for name in texts if isinstance(name, str) for folder in (Path(path).parent, Path.cwd())
        }
    return sorted(filter(os.path.isfile, found))  # Unlike Path's, it takes any text.


def edited_files(module: str) -> list[Path]:
    """A package's files that have changed since it was installed, or all those of a checkout."""
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):
        return []
    if spec is None or not spec.has_location:
        return []
    place = Path(str(spec.origin)).parent if spec.submodule_search_locations else Path(str(spec.origin))
    installed = -1.0
    if place.parent.name in ("site-packages", "dist-packages"):
        # An installer writes this list last. A package that is named unlike its module is taken on trust.
        if not (record := next(place.parent.glob(f"{module}-*.dist-info/RECORD"), None)):
            return []
        installed = record.stat().st_mtime + _INSTALL_S
    inside = (
        Path(folder, name) for folder, _, names in os.walk(place) for name in names if name.endswith(_SIMULATOR_FILES)
    )
    return sorted(
        path for path in ([place] if place.is_file() else inside) if path.exists() and path.stat().st_mtime > installed
    )
