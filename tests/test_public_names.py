"""Every public name can be imported, has a docstring, and has a line in the API reference."""

import inspect
import re
from pathlib import Path

import pytest

import ti_render as tr

REFERENCE = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")


def get_public_members(public_object):
    """The public functions, classes and properties of a module or class."""
    names = getattr(
        public_object, "__all__", dir(public_object) if inspect.isclass(public_object) else []
    )
    attributes = {
        name: getattr(public_object, name, None) for name in names if not name.startswith("_")
    }
    return {
        name: each for name, each in attributes.items() if callable(each) or type(each) is property
    }


@pytest.mark.parametrize("name", tr.__all__)
def test_public_name_and_members_have_docstrings(name):
    public_object = getattr(tr, name)
    assert public_object.__doc__
    assert [
        key
        for key, member in get_public_members(public_object).items()
        if not inspect.getdoc(member)
    ] == []


def test_reference_lists_exactly_the_public_names():
    assert sorted(re.findall(r"^\| \[?`(\w+)[`(]", REFERENCE, re.MULTILINE)) == tr.__all__


@pytest.mark.parametrize("module", ["gallery", "modelling", "projections", "shapes"])
def test_reference_lists_every_module_member(module):
    line = re.search(rf"^\| \[`{module}`.*", REFERENCE, re.MULTILINE)[0]
    assert [name for name in getattr(tr, module).__all__ if f"`{name}`" not in line] == []


def test_reference_lists_parameters_in_signature_order():
    for name, argument_list in re.findall(r"^\| \[?`(\w+)\((.*?)\)`", REFERENCE, re.MULTILINE):
        parameters = inspect.signature(getattr(tr, name)).parameters
        documented = re.findall(r"\w+", argument_list)
        assert documented == [each for each in parameters if each in documented], name


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="Renderr"):
        _ = tr.Renderr
