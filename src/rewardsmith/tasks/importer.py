"""Imports modules from source text. Needs only the standard library, because another interpreter runs it too."""

import linecache
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NamedTuple


class Source(NamedTuple):
    path: str
    text: str
    is_package: bool = False


class SourceImporter:
    """While installed, `import name` runs `sources[name]`. No bytecode is kept, so none can be stale."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self.sources = sources
        self._imported: dict[str, Any] = {}

    def install(self) -> None:
        for name in self.sources:
            sys.modules.pop(name, None)
        sys.modules.update(self._imported)
        sys.meta_path.insert(0, self)
        for path, text, _ in self.sources.values():
            linecache.cache[path] = (len(text), None, [f"{line}\n" for line in text.split("\n")], path)

    def uninstall(self) -> None:
        """Frees the names for another task's modules, and keeps these for the next `install`."""
        sys.meta_path.remove(self)
        self._imported = {name: sys.modules.pop(name) for name in self.sources if name in sys.modules}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        loader: Any = self
        source = self.sources[name]
        spec = ModuleSpec(name, loader, origin=source.path)
        spec.submodule_search_locations = [str(Path(source.path).parent)] if source.is_package else None
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        path, text, _ = self.sources[module.__name__]
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
