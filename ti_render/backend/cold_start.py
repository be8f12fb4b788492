"""Explains the delay before a first frame, when kernels are not yet in the cache."""

import logging

from ti_render.backend import kernel_cache
from ti_render.backend.types import ti

_log = logging.getLogger("ti_render")


class ColdStartNotice:
    def __init__(self, backend: str) -> None:
        self._backend, self._has_logged = backend, False

    def log_once(self) -> None:
        if self._has_logged:
            return
        self._has_logged = True
        if ti.cfg.offline_cache:
            _log.warning(
                "ti_render: compiling kernels for %s; later runs reuse them", self._backend
            )
        else:
            kernel_cache.log_unwritable_directory()
