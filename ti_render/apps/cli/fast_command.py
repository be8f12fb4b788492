"""A Typer command that parses a plain command line without Pydantic.

Typer validates every option through Pydantic, even if it is absent. Importing that is a tenth of
the time to a first image.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperGroup


class FastGroup(TyperGroup):
    def get_help_option(self, ctx: Any) -> Any:
        return _set_default_to_false(super().get_help_option(ctx))


class FastCommand(TyperCommand):
    """Converts defaults, strings and paths itself, and leaves every other value to Typer.

    Its string and path parameters must have no constraints, such as `exists=True`.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for parameter in self.params:
            if parameter.callback is None and parameter.nargs == 1 and not parameter.multiple:
                convert = functools.partial(_convert_value, parameter, parameter.process_value)
                vars(parameter)["process_value"] = convert

    def get_help_option(self, ctx: Any) -> Any:
        return _set_default_to_false(super().get_help_option(ctx))


def _set_default_to_false(flag: Any) -> Any:
    """Typer skips Pydantic for a flag only if its value is a `bool`."""
    if flag is not None:
        flag.default = False
    return flag


def _convert_value(
    parameter: Any, convert_with_typer: Callable[[Any, Any], Any], context: Any, value: Any
) -> Any:
    if value is parameter.default and not parameter.required:
        return value
    if isinstance(value, str):
        annotation = getattr(getattr(parameter, "type_descriptor", None), "annotation", None)
        if annotation is str:
            return value
        if annotation is Path and (os.access(value, os.R_OK) or not os.access(value, os.F_OK)):
            return Path(value)
    return convert_with_typer(context, value)
