"""The importer that every export carries, for its task's modules and its copies of ours. It is copied as text."""

import builtins
import importlib.util
import linecache
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import gymnasium


class _PrivateModules:
    """Modules that are imported from source text, and that no other code in the process sees.

    `files` maps each module's name to its relative path and its source. They are in `sys.modules` only inside
    `visible`, so two exports, or an export and your own program, can each have a module of the same name. Their
    `__file__` lies beside this file, or in the installed `package`, so that they find their data files. For the same
    reason their code runs in the folder `working`, if one is given relative to this file.
    """

    def __init__(
        self, files: dict[str, tuple[str, str]], package: str | None = None, working: str | None = None
    ) -> None:
        self._files, self._folder = files, Path(__file__).resolve().parent
        self._working = working and self._folder / working
        if package and (spec := importlib.util.find_spec(package)):
            self._folder = Path([*(spec.submodule_search_locations or ()), str(spec.origin)][0]).parent
        self._top_names = {name.partition(".")[0] for name in files}
        self._imported: dict[str, Any] = {}
        self._registered: dict[str, Any] = {}
        # All exports share one lock, because they share `sys.modules`.
        self._lock = vars(sys).setdefault("_exported_reward_lock", threading.RLock())

    @contextmanager
    def visible(self) -> Iterator[None]:
        """Within it, the names in `files` mean these modules to all code."""
        with self._lock:
            if self in sys.meta_path:
                yield
                return
            others = {name: sys.modules.pop(name) for name in self._files if name in sys.modules}
            sys.modules.update(self._imported)
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self._imported = {name: sys.modules.pop(name) for name in self._files if name in sys.modules}
                sys.modules.update(others)

    @contextmanager
    def in_working_folder(self) -> Iterator[None]:
        """Within it, the task's relative paths lead to the export's copies of its files."""
        if not self._working:
            yield
            return
        with self._lock:
            before = Path.cwd()
            os.chdir(self._working)
            try:
                yield
            finally:
                os.chdir(before)

    @contextmanager
    def building(self) -> Iterator[None]:
        """Like `visible`, and the Gymnasium ids that these modules register mean their environments too."""
        with self.visible(), self.in_working_folder():
            before = dict(gymnasium.registry)
            gymnasium.registry.update(self._registered)
            try:
                yield
            finally:
                for env_id, spec in list(gymnasium.registry.items()):
                    if spec is not before.get(env_id):
                        self._registered[env_id] = spec
                        home = getattr(spec.entry_point, "__module__", str(spec.entry_point).partition(":")[0])
                        if home in self._files:
                            del gymnasium.registry[env_id]
                gymnasium.registry.update(before)

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        """Serves the `import` statements of these modules, whenever they run."""
        if not level and name.partition(".")[0] not in self._top_names:
            return builtins.__import__(name, globals, locals, fromlist, level)
        with self.visible():
            return builtins.__import__(name, globals, locals, fromlist, level)

    # Python's import system calls the rest.

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._files:
            return None
        loader: Any = self
        file = self._folder / self._files[name][0]
        spec = ModuleSpec(name, loader, origin=str(file))
        spec.submodule_search_locations = [str(file.parent)] if file.stem == "__init__" else None
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        path, text = module.__file__, self._files[module.__name__][1]
        linecache.cache[path] = (len(text), None, [f"{line}\n" for line in text.split("\n")], path)
        module.__builtins__ = {**vars(builtins), "__import__": self._import}
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
