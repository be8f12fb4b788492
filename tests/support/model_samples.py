"""Small valid OBJ, MTL, PLY, OFF and STL files, and byte strings to splice into them."""

import struct

MTL = (
    "newmtl m\nKd 0.5 0.25 1\nKs 1 1 1\nNs 50\nmap_Kd -s 2 2 -clamp on t.png\nd 0.5\nNi 1.5\n"
    "Tf 1 1 0\nillum 7\nKe 2\nPr 0.5\nbump -bm 2 -imfchan g t.png\nmap_d t.png\n"
)
PLY_HEADER = (
    "ply\nformat {} 1.0\ncomment TextureFile t.png\nelement vertex 4\n"
    + "".join(f"property float {name}\n" for name in ("x", "y", "z", "nx", "ny", "nz"))
    + "element face 2\nproperty list uchar int vertex_indices\n"
    + "property list uchar float texcoord\n"
    + "".join(f"property uchar {name}\n" for name in ("red", "green", "blue"))
    + "end_header\n"
)
TEXTS = {
    "a.obj": "mtllib a.mtl\nv 0 0 0\nv 2 0 0\nv 1 0.5 0\nv 2 2 0\nv 0 2 0\nvt 0 1\nvn 0 0 1\n"
    "o thing\nusemtl m\nf 1/1/1 2/1/1 3/1/1 4/1/1 5/1/1\nf -1 -2 -3\nl 1 2 -1\np 1 2\n",
    "a.ply": PLY_HEADER.format("ascii")
    + "0 0 0 0 0 1\n1 0 0 0 0 1\n1 1.5 0 0 0 1\n0 1 0 0 0 1\n"
    + "4 0 1 2 3 0 9 9 9\n3 0 1 2 6 0 0 1 0 1 1 7 7 7\n",
    "a.off": "COFF\n4 3 0\n0 0 0 9 9 9 255\n1 0 0 9 9 9 255\n1 1.5 0 9 9 9 255\n0 1 0 9 9 9 255\n"
    "4 0 1 2 3 0.5 0.25 1\n3 0 1 2\n2 0 3\n",
    "a.stl": "solid s\nfacet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1.5 0 0\n"
    "vertex 0 1 0\nendloop\nendfacet\nendsolid s\n",
}
SAMPLES = {
    **{name: text.encode() for name, text in {**TEXTS, "a.mtl": MTL}.items()},
    "b.ply": PLY_HEADER.format("binary_big_endian").encode()
    + struct.pack(">24f", *range(24))
    + struct.pack(">B4i4B", 4, 0, 1, 2, 3, 0, 9, 9, 9)
    + struct.pack(">B3iB6f3B", 3, 0, 1, 2, 6, *range(6), 7, 7, 7),
    "b.stl": b"solid".ljust(80) + struct.pack("<I12fH", 1, *range(13)),
}
SPLICES = [b"-", b"/", b"0", b"\n", b" ", b"\\\n", b"#", b"nan", b"1e99", b"9" * 25, b"\xff" * 4]
