"""No kernel reads or writes outside its arrays. Taichi checks that on the CPU alone."""

import pytest


@pytest.mark.sweep
def test_extreme_scenes_stay_in_bounds(run_python, backend):
    if backend != "cpu":
        pytest.skip("only the CPU backend checks bounds")
    lines = run_python("-m", "tests.bounds_checked_run", timeout=1800).stdout.splitlines()
    assert [line for line in lines if not line.startswith("[Taichi]")] == ["in bounds"]
