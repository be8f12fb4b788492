"""Defers work that Taichi does at import, and that a process with a warm cache never needs."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

_RARELY_USED_MODULES = (
    "dill",  # for source code typed at a prompt
    "urllib.request",  # for Taichi's version check
    "taichi.algorithms",
    "taichi.aot",
    "taichi.graph",
)


class _DeferredModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # the import system's probes
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


@contextlib.contextmanager
def defer_unused_imports() -> Iterator[None]:
    """Wrap `import taichi`, which then gets proxies that import their modules on first use."""
    proxies = [_DeferredModule(name) for name in _RARELY_USED_MODULES]
    for proxy in proxies:
        sys.modules.setdefault(proxy.__name__, proxy)
    try:
        yield
    finally:
        for proxy in proxies:
            if sys.modules.get(proxy.__name__) is proxy:
                del sys.modules[proxy.__name__]


def create_deferred_func(ti: Any, function: Callable[..., Any]) -> Any:
    """As `ti.func`, but the signature is analysed only when a kernel first inlines `function`."""

    @functools.wraps(function)
    def inline(*arguments: Any, **keywords: Any) -> Any:
        if "func" not in attributes:
            attributes["func"] = ti.lang.kernel_impl.Func(function)
        return attributes["func"](*arguments, **keywords)

    attributes = vars(inline)
    attributes.update(_is_taichi_function=True, _is_real_function=False)
    return inline
