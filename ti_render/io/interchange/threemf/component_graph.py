"""Bounds the expansion of a package's components before a library reads it.

lib3mf visits every path through the components, which takes hours for a kilobyte of nested ones.
"""

import html
import re
from collections.abc import Iterator

import numpy as np

from ti_render.core.validation import Array
from ti_render.io.interchange.archive import Archive
from ti_render.io.interchange.instancing import ExpansionBudget, walk_instances

type _ObjectKey = tuple[str | None, str]
"""(part name, ID)."""

# A scan for two tags, because an XML parser would also create an element for every vertex.
_TAG = re.compile(
    rb"""<(?:!--.*?(?:-->|\Z)|(?:[\w.-]+:)?(object|component)\s((?:[^<>"']|"[^"<]*"|'[^'<]*')*+))""",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""(?<![\w.-])([\w.-]++)\s*=\s*(?:"([^"]*)"|'([^']*)')""")


def check_component_graph(archive: Archive, budget: ExpansionBudget) -> None:
    """Raise `Error` if the components have a cycle, or their instances exceed `budget`."""
    components: dict[_ObjectKey | None, list[_ObjectKey]] = {}
    for part_name in archive.names:
        children: list[_ObjectKey] = []
        for match in _TAG.finditer(archive.read_member(part_name)):
            attributes = {
                name: html.unescape(double_quoted or single_quoted).strip()
                for name, double_quoted, single_quoted in _ATTRIBUTE.findall(
                    (match[2] or b"").decode(errors="replace")
                )
            }
            object_id = attributes.get("id" if match[1] == b"object" else "objectid", "")
            if match[1] == b"object":
                children = components.setdefault((part_name, object_id.lstrip("+0")), [])
            elif match[1] == b"component":
                child_part = archive.find_member(attributes.get("path") or part_name)
                children.append((child_part, object_id.lstrip("+0")))
    components[None] = [key for key, children in components.items() if key and children]
    identity = np.eye(4)

    def list_children(key: _ObjectKey | None) -> Iterator[tuple[_ObjectKey | None, Array]]:
        return ((child, identity) for child in components.get(key, ()))

    for _ in walk_instances(None, list_children, budget):
        pass
