"""A knot stood on a chessboard in a photo, through the photo's own distorting lens."""

import numpy as np
import show

import ti_render as tr

K = [[600, 0, 319.5], [0, 600, 359.5], [0, 0, 1]]
pose = tr.Camera.perspective((3, 7.5, 9), (0, 0.6, 0)).extrinsics()  # yours comes from cv2.solvePnP
camera = tr.Camera.from_opencv(K, pose, size=(640, 720), distortion=(-0.3, 0.08, 0, 0))

rings = np.sin(np.linspace(0, 260, 1024) + 14 * tr.modelling.noise(1024, 3)) ** 2
wood = tr.PhongMaterial(texture=tr.colormap(rings, ["#b98a55", "#aa7a48"]), specular=0)
room = tr.Scene(background="#b8c4cc", ambient=0.4)
room.add(tr.Mesh(tr.shapes.plane((40, 22)), wood), position=(0, -0.01, 0))
sun = tr.DirectionalLight((1, -2, -0.4), intensity=2, size_degrees=6)
room.add(sun)
board = show.make_checkerboard(8, (240, 236, 226), (40, 42, 48))
room.add(tr.Mesh(tr.shapes.plane(8), tr.PhongMaterial(1, board)))
photo = tr.render(room, camera).color  # or the path of a real photo

angles = np.linspace(0, 2 * np.pi, 300, endpoint=False)
x, y = np.sin(angles) + 2 * np.sin(2 * angles), np.cos(angles) - 2 * np.cos(2 * angles)
knot = tr.modelling.tube(np.stack([x, -y, np.sin(3 * angles)], axis=1), 0.55, 32, closed=True)
scene = tr.Scene(environment=tr.Environment.studio(1.5))
lacquer = tr.PBRMaterial("#1668d8", roughness=0.3, clearcoat=1)
scene.add(tr.Mesh(knot, lacquer), position=(0.3, 1.83, 0), scale=0.7)
scene.add(sun)
scene.add_ground()
for axis in np.eye(3):
    corner = np.array([-4, 0.01, 4])
    scene.add(tr.Lines([corner, corner + 2 * axis * (1, 1, -1)], colors=axis, width=5))

show.show_image_grid(
    {"Photo": photo, "Overlay": tr.render(scene, camera).over(photo).color}, columns=2
)
