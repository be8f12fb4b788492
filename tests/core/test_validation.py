"""Huge and endless iterables are refused before they are expanded."""

import itertools

import pytest

import ti_render as tr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tr.Points(range(10**13)), "positions: .* needs about"),
        (lambda: tr.Scene().add(position=range(10**30)), "position: .* needs about"),
        (lambda: setattr(tr.Scene(), "cameras", itertools.count()), "cameras must have at most"),
        (lambda: tr.draw(tr.Scene(), edges=itertools.repeat("crease")), "edges must have at most"),
        (lambda: tr.render(tr.Scene(), outputs=itertools.repeat("depth")), "outputs must have at"),
    ],
)
def test_huge_iterable_is_refused(call, message):
    with pytest.raises(tr.Error, match=message):
        call()
