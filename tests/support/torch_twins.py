"""Plain-PyTorch twins of `ti_render.diff`, which share no code with it and use autograd.

They take any float type, so tests run them in float64. They are also the benchmark's peers.
"""

import torch

# OpenGL's table of cube faces: the (s, t, major) axes of +x, -x, +y, -y, +z and -z.
CUBE_AXES = [
    [(0, 0, -1), (0, -1, 0), (1, 0, 0)],
    [(0, 0, 1), (0, -1, 0), (-1, 0, 0)],
    [(1, 0, 0), (0, 0, 1), (0, 1, 0)],
    [(1, 0, 0), (0, 0, -1), (0, -1, 0)],
    [(1, 0, 0), (0, -1, 0), (0, 0, 1)],
    [(-1, 0, 0), (0, -1, 0), (0, 0, -1)],
]


def make_pixel_rays(height, width, like):
    """HxWx3: (x, y, 1) of each pixel centre, in normalised device coordinates."""
    y, x = ((torch.arange(n).to(like) + 0.5) * 2 / n - 1 for n in (height, width))
    return torch.stack(torch.broadcast_tensors(x, y[:, None], like.new_ones(1)), dim=-1)


def find_layers(pos, tri, resolution):
    """Cast a ray at every triangle. Returns NxHxWxT IDs, nearest first, and NxHxW `is_clear`.

    `is_clear` is false where snapping or rounding could change the result.
    """
    height, width = resolution
    corners = pos[:, tri.long()]
    inverse = torch.linalg.inv(corners[..., [0, 1, 3]])  # ray @ inverse is barycentrics over w
    weights = torch.einsum("hwi,ntij->nhwtj", make_pixel_rays(height, width, pos), inverse)
    depth = (weights * corners[:, None, None, ..., 2]).sum(-1)
    slopes = inverse[..., :2, :] * pos.new_tensor([2 / width, 2 / height])[:, None]
    distance = (weights / slopes.norm(dim=-2)[:, None, None]).amin(-1)  # pixels inside
    depth_slope = (slopes * corners[..., None, :, 2]).sum(-1).norm(dim=-1)[:, None, None]
    distance = distance.minimum((1 - depth.abs()) / (depth_slope + 1e-3))
    depths, order = torch.where(distance > 0, depth, torch.inf).sort(-1)
    is_clear = (distance.abs() > 0.01).all(-1) & ~(depths.diff(dim=-1) < 1e-4).any(-1)
    return torch.where(depths.isfinite(), order + 1, 0), is_clear


def rasterize(pos, tri, ids):
    """`rast` and `rast_db`, given each pixel's triangle ID."""
    image_count, height, width = ids.shape
    images = torch.arange(image_count, device=pos.device)[:, None, None, None]
    corners = pos[images, tri.long()[(ids - 1).clamp(min=0)]]
    inverse, rays = torch.linalg.inv(corners[..., [0, 1, 3]]), make_pixel_rays(height, width, pos)
    weights = (rays[..., None] * inverse).sum(-2)
    total = weights.sum(-1, keepdim=True)
    barycentrics = weights / total
    slopes = inverse[..., :2, :] * pos.new_tensor([2 / width, 2 / height])[:, None]
    derivatives = (slopes - barycentrics[..., None, :] * slopes.sum(-1, True)) / total[..., None]
    depth = (weights * corners[..., 2]).sum(-1, keepdim=True).detach()
    rast = torch.cat([barycentrics[..., :2], depth, ids[..., None]], dim=-1)
    is_covered = ids[..., None] > 0
    return rast * is_covered, derivatives[..., :2].transpose(-1, -2).flatten(-2) * is_covered


def interpolate(attr, rast, tri, rast_db=None, channels=()):
    ids = rast[..., 3].long()
    attr = attr.expand(len(rast), *attr.shape[-2:])
    images = torch.arange(len(rast), device=rast.device)[:, None, None, None]
    a, b, c = attr[images, tri.long()[(ids - 1).clamp(min=0)]].unbind(-2)
    is_covered = ids[..., None] > 0
    values = (c + rast[..., :1] * (a - c) + rast[..., 1:2] * (b - c)) * is_covered
    if not channels:
        return values, values[..., :0]
    du, dv = rast_db[..., None, :2], rast_db[..., None, 2:]
    derivatives = du * (a - c)[..., channels, None] + dv * (b - c)[..., channels, None]
    return values, derivatives.flatten(-2) * is_covered


def build_mip_levels(tex):
    """Every level, from the base. Repeating each texel makes the box filter a plain mean."""
    levels = [tex]
    while max(tex.shape[-3:-1]) > 1:
        for axis in (-3, -2):
            size = tex.shape[axis]
            half = max(size // 2, 1)
            repeated = tex.repeat_interleave(half, axis) if size % 2 else tex
            tex = repeated.unflatten(axis, (half, -1)).mean(axis)
        levels.append(tex)
    return levels


def _project_to_cube(directions):
    """Returns the face, its 3x3 axes, and the direction in those axes."""
    axes = directions.new_tensor(CUBE_AXES)
    face = (directions @ axes[:, 2].T).argmax(-1)
    return face, axes[face], (axes[face] @ directions[..., None])[..., 0]


def _fetch_texels(tex, images, texel, boundary_mode, axes):
    """Returns the texels at integer coordinates `texel`, and where they exist."""
    size = texel.new_tensor([tex.shape[-2], tex.shape[-3]])
    is_inside = (texel >= 0) & (texel < size)
    if boundary_mode == "cube":  # the centre of a texel beyond an edge projects into its neighbour
        local = torch.cat([(texel + 0.5) * 2 / size - 1, torch.ones_like(texel[..., :1])], -1)
        face, _, local = _project_to_cube((local.to(axes)[..., None] * axes).sum(-2))
        x, y = (
            ((local[..., :2] / local[..., 2:] + 1) / 2 * size).long().minimum(size - 1).unbind(-1)
        )
        return tex[images, face, y, x], is_inside.any(-1, keepdim=True)
    x, y = (texel % size if boundary_mode == "wrap" else texel.clamp(0).minimum(size - 1)).unbind(
        -1
    )
    return tex[images, y, x], is_inside.all(-1, keepdim=True) | (boundary_mode != "zero")


def _sample_level(tex, images, uv, filter_mode, boundary_mode, axes):
    position = uv * uv.new_tensor([tex.shape[-2], tex.shape[-3]])
    if filter_mode == "nearest":
        values, exists = _fetch_texels(tex, images, position.floor().long(), boundary_mode, axes)
        return values * exists
    first = (position - 0.5).floor().long()
    x, y = (position - 0.5 - first).split(1, dim=-1)
    weights = [(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y]
    taps = [
        _fetch_texels(tex, images, first + first.new_tensor(step), boundary_mode, axes)
        for step in ((0, 0), (1, 0), (0, 1), (1, 1))
    ]
    absent = sum(values * exists for values, exists in taps) / 3 if boundary_mode == "cube" else 0
    return sum(
        weight * torch.where(exists, values, absent)
        for weight, (values, exists) in zip(weights, taps, strict=True)
    )


def texture(levels, uv, uv_da=None, bias=None, filter_mode="linear", boundary_mode="wrap"):
    """`levels` starts with the base. Each level is sampled only at the pixels that use it."""
    images = torch.arange(len(uv), device=uv.device)[:, None, None] % len(levels[0])
    images, axes = images.expand(uv.shape[:3]), None
    jacobian = None if uv_da is None else uv_da.unflatten(-1, (-1, 2))
    if boundary_mode == "cube":
        _, axes, local = _project_to_cube(uv)
        uv, major = local[..., :2] / local[..., 2:], local[..., 2, None, None]
        if uv_da is not None:
            jacobian = axes @ jacobian
            jacobian = (jacobian[..., :2, :] - uv[..., None] * jacobian[..., 2:, :]) / major / 2
        uv = (uv + 1) / 2
    if "mipmap" not in filter_mode:
        return _sample_level(levels[0], images, uv, filter_mode, boundary_mode, axes)
    level = 0 if bias is None else bias
    if uv_da is not None:  # the larger singular value of a 2x2 matrix
        size = uv.new_tensor([levels[0].shape[-2], levels[0].shape[-3]])
        a, b, c, d = (jacobian * size[:, None]).flatten(-2).unbind(-1)
        norms = [(p * p + q * q + 1e-30).sqrt() for p, q in ((a + d, b - c), (a - d, b + c))]
        level = level + torch.log2(sum(norms) / 2)
    level = level.clamp(0, len(levels) - 1)
    level = level.round() if filter_mode == "linear-mipmap-nearest" else level
    image = uv.new_zeros(*uv.shape[:3], levels[0].shape[-1])
    for index, tex in enumerate(levels):
        weight = 1 - (level - index).abs()
        used = torch.nonzero(weight > 0, as_tuple=True)
        used_axes = None if axes is None else axes[used]
        values = _sample_level(tex, images[used], uv[used], "linear", boundary_mode, used_axes)
        image = image.index_put(used, weight[used][:, None] * values, accumulate=True)
    return image


def antialias(color, rast, pos, tri):
    """Laine et al.'s blending, pair by pair, for one image with every vertex before the eye."""
    height, width = color.shape[1:3]
    screen = (pos[0, :, :2] / pos[0, :, 3:] + 1) * pos.new_tensor([width, height]) / 2 - 0.5
    points, triangles = screen.tolist(), tri.tolist()
    ids, depths, result = rast[0, ..., 3].long().tolist(), rast[0, ..., 2].tolist(), color.clone()

    def is_silhouette(a, b):
        (ax, ay), (bx, by) = points[a], points[b]
        opposite = [points[sum(each) - a - b] for each in triangles if a in each and b in each]
        return len({(bx - ax) * (y - ay) > (by - ay) * (x - ax) for x, y in opposite}) == 1

    for axis, (dx, dy) in enumerate([(1, 0), (0, 1)]):
        for y in range(height - dy):
            for x in range(width - dx):
                if ids[y][x] == ids[y + dy][x + dx]:
                    continue
                pair = [(x, y), (x + dx, y + dy)]
                front, back = sorted(
                    pair, key=lambda p: depths[p[1]][p[0]] if ids[p[1]][p[0]] else 2
                )
                corners = triangles[ids[front[1]][front[0]] - 1]
                for i, j in zip(corners, corners[1:] + corners[:1], strict=True):
                    a, step = screen[i], screen[j] - screen[i]
                    fraction = (front[1 - axis] - a[1 - axis]) / step[1 - axis]
                    t = (a[axis] + fraction * step[axis] - front[axis]) * (back[axis] - front[axis])
                    is_steep = abs(step[1 - axis]) > abs(step[axis])
                    if is_steep and 0 <= fraction <= 1 and 0 <= t <= 1 and is_silhouette(i, j):
                        target = back if t > 0.5 else front
                        difference = color[0, front[1], front[0]] - color[0, back[1], back[0]]
                        result[0, target[1], target[0]] += (t - 0.5) * difference
    return result
