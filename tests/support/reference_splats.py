"""A plain NumPy twin of the Gaussian splat renderer, written from the paper's equations."""

import math

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

import ti_render as tr


def make_random_splats(rng, count=60, coefficient_count=16, **options):
    return tr.GaussianSplats(
        rng.uniform(-1, 1, (count, 3)),
        np.exp(rng.uniform(-4.5, -1, (count, 3))),
        rng.normal(size=(count, 4)),
        rng.uniform(0, 1, count),
        rng.normal(size=(count, coefficient_count, 3)) * 0.3,
        **options,
    )


def evaluate_real_harmonics(directions, count):
    """Return NxK values, from SciPy's complex harmonics with the Condon-Shortley phase."""
    x, y, z = (directions / np.linalg.norm(directions, axis=1, keepdims=True)).T
    columns = []
    for degree in range(math.isqrt(count)):
        for order in range(-degree, degree + 1):
            value = sph_harm_y(degree, abs(order), np.arccos(z), np.arctan2(y, x))
            columns.append((value.imag if order < 0 else value.real) * (2**0.5 if order else 1))
    return np.transpose(columns)


def blend_splats(splats, camera, size, matrix=None, depth_range=(-np.inf, np.inf)):
    """Return the premultiplied colour, the transmittance, and the median splat's index and depth.

    The projection's Jacobian comes from finite differences of `camera.project`.
    """
    matrix = np.eye(4) if matrix is None else matrix
    positions = splats.positions @ matrix[:3, :3].T + matrix[:3, 3]
    axes = (
        matrix[:3, :3] @ Rotation.from_quat(splats.rotations).as_matrix() * splats.scales[:, None]
    )
    centres = camera.project(positions, size)
    steps = camera.project(positions[:, None] + 1e-6 * axes.transpose(0, 2, 1), size)
    projected_axes = (steps - centres[:, None]) / 1e-6
    covariances = projected_axes.transpose(0, 2, 1) @ projected_axes
    dilated, opacities = covariances + 0.3 * np.eye(2), splats.opacities
    if splats.antialiased:
        opacities = opacities * np.sqrt(np.linalg.det(covariances) / np.linalg.det(dilated))
    lens, view_from_local = camera.compute_lens(size), camera.view_from_world() @ matrix
    view_positions = splats.positions @ view_from_local[:3, :3].T + view_from_local[:3, 3]
    distances = np.linalg.norm(view_positions, axis=1)
    depths = distances if lens.distortion else -view_positions[:, 2]
    rays = view_positions if lens.is_perspective else np.tile([0, 0, -1], (len(depths), 1))
    basis = evaluate_real_harmonics(
        rays @ np.linalg.inv(view_from_local[:3, :3]).T, splats.sh_coefficients.shape[1]
    )
    colors = np.maximum(0.5 + np.einsum("nk,nkc->nc", basis, splats.sh_coefficients), 0)

    pixels = np.stack(np.meshgrid(*map(np.arange, size)), axis=-1)
    color, transmittance = np.zeros((*size[::-1], 3)), np.ones(size[::-1])
    median_indices = np.full(size[::-1], -1)
    for index in np.argsort(distances if splats.sort_by == "distance" else depths):
        offsets = pixels - centres[index]
        power = np.einsum("hwi,ij,hwj->hw", offsets, np.linalg.inv(dilated[index]), offsets)
        alpha = np.minimum(opacities[index] * np.exp(-power / 2), 0.99)
        alpha *= (alpha >= 1 / 255) & (depth_range[0] <= depths[index])
        alpha *= depths[index] < depth_range[1]
        color += (alpha * transmittance)[..., None] * colors[index]
        median_indices[(transmittance > 0.5) & (transmittance * (1 - alpha) <= 0.5)] = index
        transmittance *= 1 - alpha
    return color, transmittance, median_indices, depths[median_indices] * (median_indices >= 0)
