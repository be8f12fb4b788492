"""BSDF samples are distributed according to their PDF, and Sobol samples are stratified."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import make_scene, make_square
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, as_words
from ti_render.backend.types import F32, I32, Ref, Vec2, Vec3, WordArray, ti
from ti_render.device_scene import layout
from ti_render.device_scene.features import Feature
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.images import mip_chains
from ti_render.shading import bsdf, bsdf_sampling, surface
from ti_render.shading.batch import ShadingBatch
from ti_render.shading.sampler import evaluate_material
from ti_render.shading.warps import sample_concentric_disk
from ti_render.trace.sampling.sobol import reverse_bits, sample_sobol_2d

BSDFQuery = Record(
    to_eye=Vec3,
    u_lobe=F32,
    u=Vec2,
    evaluated_direction=Vec3,
    sampled_direction=Vec3,
    is_invalid=I32,
    pdf=F32,
)
SamplePair = Record(u=Vec2)
BINS, SUBDIVISIONS, SAMPLE_COUNT = (16, 16), 24, 16 * 16 * 24 * 24


@Kernel
def sample_and_evaluate_bsdf(
    schedule: Ref[Schedule],
    buffers: layout.SceneBuffers,
    inside: I32,
    rows: WordArray,
) -> None:
    for index in range(rows.shape[0] // BSDFQuery.size):
        scene = layout.DeviceScene(buffers)
        row = BSDFQuery.table(rows)[index]
        material = scene.materials[0]
        count = round_up_to_simd(1, schedule)
        batch, triangle = ShadingBatch(schedule, scene.features), surface.ShadingTriangle.one()
        bsdfs, boundaries = bsdf.BSDFBatch(batch), bsdf.Boundary.lanes(schedule.shading_batch_size)
        bsdf_samples, selection = (
            bsdf.BSDFSample.lanes(schedule.shading_batch_size),
            bsdf_sampling.LobeSelection.one(),
        )
        surface.load_shading_triangle(triangle, scene, 0, 0, True, material)
        surface.interpolate_surface(batch, 0, triangle, ti.Vector([0.3, 0.3]))
        evaluate_material(batch, count, material.snapshot(), material, 0, scene)
        batch.shading_geometry[0].to_eye, boundaries[0].is_inside = row.to_eye, inside
        boundaries[0].eta = ti.select(inside, 1 / material.ior, material.ior)
        bsdf.prepare_bsdfs(bsdfs, count, material, boundaries, scene)
        bsdf_sampling.sample_bsdf(
            bsdfs, 0, row.u_lobe, sample_concentric_disk(row.u), bsdf_samples[0], selection
        )
        row.sampled_direction = bsdf_samples[0].direction
        row.is_invalid = selection.is_invalid
        bsdf_samples[0].direction = row.evaluated_direction
        bsdf.evaluate_bsdfs(bsdfs, bsdf_samples, 0, count, material)
        row.pdf = bsdf_samples[0].pdf


def run_bsdf_queries(device, material, rows, is_inside):
    scene, camera = make_scene(tr.Mesh(make_square(), material)), tr.Camera.perspective((0, 0, 1))
    setup = FrameSetup(device, scene, camera, (1, 1))
    setup.mip_chains[layout.DFG_TABLE] = mip_chains.get_dfg_mip_chain(), 1.0
    setup.features = setup.features.require(Feature.TRANSPARENCY)
    sample_and_evaluate_bsdf(device, setup.upload().buffers, int(is_inside), as_words(rows))


SOLID = tr.PBRMaterial(transmission=1, roughness=0.6, thickness=1)
MATERIALS = {
    "lambert": tr.PhongMaterial(specular=0),
    "blinn": tr.PhongMaterial(0.3, specular=0.5, shininess=20),
    "metal": tr.PBRMaterial(metallic=1, roughness=0.5),
    "plastic": tr.PBRMaterial(0.1, roughness=0.4),
    "coat": tr.PBRMaterial(0.05, clearcoat=1, clearcoat_roughness=0.4),
    "sheen": tr.PBRMaterial(0, sheen=1, sheen_roughness=0.5),
    "thin glass": tr.PBRMaterial(transmission=1, roughness=0.5),
    "into glass": SOLID,
    "out of glass": SOLID,
}


@pytest.mark.parametrize("name", MATERIALS)
@pytest.mark.parametrize("degrees", [10, 65])
def test_bsdf_samples_match_their_pdf(device, rng, is_software_vulkan, name, degrees):
    """Pearson's chi-square test, over a regular grid of polar and azimuthal angles."""
    if is_software_vulkan:
        pytest.skip("software Vulkan takes minutes to compile this")
    polar, azimuth = (np.mgrid[: BINS[0] * SUBDIVISIONS, : BINS[1] * SUBDIVISIONS] + 0.5) / (
        BINS[0] * SUBDIVISIONS
    )
    polar, azimuth = np.pi * polar.ravel(), np.pi * (2 * azimuth.ravel() - 1)
    rows, angle = BSDFQuery.zeros(SAMPLE_COUNT), np.radians(degrees)
    rows["to_eye"], rows["u_lobe"] = (np.sin(angle), 0, np.cos(angle)), rng.random(SAMPLE_COUNT)
    xy = np.sin(polar) * [np.cos(azimuth), np.sin(azimuth)]
    rows["u"] = rng.random((SAMPLE_COUNT, 2))
    rows["evaluated_direction"] = np.vstack([xy, np.cos(polar)]).T
    run_bsdf_queries(device, MATERIALS[name], rows, name == "out of glass")

    expected_counts = rows["pdf"] * np.sin(polar) * 2 * np.pi**2
    expected = expected_counts.reshape(BINS[0], SUBDIVISIONS, BINS[1], SUBDIVISIONS).sum(
        axis=(1, 3)
    )
    x, y, z = rows["sampled_direction"][rows["is_invalid"] == 0].T
    angles = np.arccos(z.clip(-1, 1)), np.arctan2(y, x)
    observed = np.histogram2d(*angles, BINS, [(0, np.pi), (-np.pi, np.pi)])[0]
    is_populated = expected > 5
    assert observed[~is_populated].sum() < 2 * expected[~is_populated].sum() + 20
    statistic = ((observed - expected)[is_populated] ** 2 / expected[is_populated]).sum()
    cell_count = is_populated.sum()
    assert cell_count > 30 and statistic < cell_count + 4.5 * np.sqrt(2 * cell_count)


@Kernel
def generate_sobol_pairs(
    schedule: Ref[Schedule], seed: I32, dimension: I32, pairs: WordArray
) -> None:
    for index in range(pairs.shape[0] >> 1):
        SamplePair.table(pairs)[index].u = sample_sobol_2d(
            reverse_bits(ti.u32(index)), seed, dimension
        )


@pytest.mark.parametrize(("seed", "dimension"), [(0, 0), (1, 7), (-12345, 300)])
def test_every_elementary_interval_holds_one_sample(device, seed, dimension):
    pairs = np.zeros((256, 2), np.float32)
    generate_sobol_pairs(device, seed, dimension, as_words(pairs))
    for bits in range(9):
        counts = np.histogram2d(*pairs.T, (1 << bits, 256 >> bits), [(0, 1), (0, 1)])[0]
        assert (counts == 1).all()
