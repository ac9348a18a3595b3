"""Trainer and compressed PLY files, as people save them."""

import gzip

import numpy as np
import pytest

import sogstream
from tests.formats.sog.test_refusals import assert_refused
from tests.support.reference import assert_same
from tests.support.splat_files import (
    C0,
    assert_close,
    compressed_file,
    ply_bytes,
    trainer_columns,
    trainer_file,
)

COLUMNS, FIELDS = trainer_columns(20)
CLEAN = ply_bytes({"vertex": COLUMNS})
CAMERA = {"extrinsic": np.arange(16, dtype="f4")}
RGB = {name: np.arange(20, dtype="u1") * k for k, name in enumerate(("red", "green", "blue"), 1)}
FACES = b"element face 1\nproperty list uchar int vertex_indices\n"


def vertex(columns, *comments, **options):
    return ply_bytes({"vertex": columns}, comments, **options)


def without(*prefixes):
    return {name: values for name, values in COLUMNS.items() if not name.startswith(prefixes)}


def as_type(dtype):
    return {name: values.astype(dtype) for name, values in COLUMNS.items()}


def notes(data):
    return "\n".join(str(finding) for finding in sogstream.validate(data, deep=True))


@pytest.mark.parametrize("bands", range(5))
@pytest.mark.parametrize("make", [trainer_file, compressed_file])
def test_values_with_any_bands(make, bands):
    data, fields = make(600, bands)
    scene = sogstream.open(data)
    assert (scene.info.sh_bands, scene.info.version) == (bands, None)
    assert_close(scene.read(), fields)


FORMS = {
    "alphabetical": vertex(dict(sorted(COLUMNS.items()))),
    "reversed": vertex(dict(reversed(COLUMNS.items()))),
    "no normals": vertex(without("n")),
    "double": vertex(as_type("f8")),
    "some double": vertex(COLUMNS | {name: as_type("f8")[name] for name in ("y", "f_rest_4")}),
    "odd width": vertex({"nx": RGB["red"]} | without("nx")),
    "float32": CLEAN.replace(b"property float ", b"property float32 "),
    "big-endian": vertex(COLUMNS, encoding="binary_big_endian"),
    "gzip": gzip.compress(CLEAN),
    "gzip in members": gzip.compress(CLEAN[:900]) + gzip.compress(CLEAN[900:]),
    "ASCII": vertex(COLUMNS, encoding="ascii"),
    "ASCII, gzip": gzip.compress(vertex(COLUMNS, encoding="ascii")),
    "ASCII, CRLF": vertex(COLUMNS, encoding="ascii", newline="\r\n") + b"\r\n\r\n",
    "ASCII, BOM, tabs": b"\xef\xbb\xbf" + vertex(COLUMNS, encoding="ascii").replace(b" ", b"\t"),
    "ASCII, no last line end": vertex(COLUMNS, encoding="ascii").rstrip(),
    "ASCII, elements": ply_bytes({"a": CAMERA, "vertex": COLUMNS, "b": CAMERA}, encoding="ascii"),
    "CRLF": vertex(COLUMNS, newline="\r\n"),
    "CR": vertex(COLUMNS, newline="\r"),
    "padded count": CLEAN.replace(b"vertex 20", b"vertex   000020  "),
    "obj_info": CLEAN.replace(b"element", b"obj_info a scan\n\nelement"),
    "long header": vertex(COLUMNS, *["no end_header yet"] * 5000),
    "elements": ply_bytes({"before": CAMERA, "vertex": COLUMNS, "after": CAMERA}),
    "faces after": CLEAN.replace(b"end_header", FACES + b"end_header") + b"\3" + bytes(12),
    "no faces before": CLEAN.replace(b"element", FACES.replace(b"1", b"0") + b"element"),
    "last line end": CLEAN + b"\n",
    "no filter": vertex(COLUMNS | {"filter_3D": np.zeros(20, "f4")}),
    **{
        prefix: vertex({prefix * (len(name) > 2) + name: COLUMNS[name] for name in COLUMNS})
        for prefix in ("scalar_", "scal_", "scalar_scal_")
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_that_give_the_clean_result(form):
    assert_same(sogstream.open(FORMS[form]).read(), sogstream.open(CLEAN).read())
    assert "error" not in notes(FORMS[form])


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_rows_may_start_with_a_line_end(newline):
    x = np.frombuffer(b"\n\r\n?" * 20, "<f4")
    scene = sogstream.open(vertex(COLUMNS | {"x": x}, newline=newline))
    assert scene.read("means")["means"][:, 0].tolist() == x.tolist()


def test_halves_whether_they_are_called_half_or_ushort():
    halves = as_type("f2")
    expected = sogstream.open(vertex({k: v.astype("f4") for k, v in halves.items()})).read()
    for columns in halves, {name: values.view("u2") for name, values in halves.items()}:
        assert_same(sogstream.open(vertex(columns)).read(), expected)


def test_bytes_of_colour_stand_in_for_f_dc():
    scene = sogstream.open(vertex(without("f_") | RGB))
    assert scene.fields == ("means", "quats", "log_scales", "opacities", "sh0")
    expected = (np.transpose([*RGB.values()]) / 255 - 0.5) / C0
    np.testing.assert_allclose(scene.sh0, expected, 1e-6)


FILTER = np.linspace(0, 0.05, 20, dtype="f4")
LINEAR = np.linspace(0, 3, 20, dtype="f4")


@pytest.mark.parametrize(
    ("columns", "comments", "axes"),
    [
        (COLUMNS, [], 3),
        (COLUMNS | {"opacity_linear": LINEAR}, [], 3),
        (without("scale_2"), [], 2),
        (COLUMNS | {"scale_2": np.full(20, -np.inf, "f4")}, ["SplatRenderMode: 2dgs"], 2),
    ],
    ids=["plain", "linear opacity", "two scales", "2DGS by its comment"],
)
def test_mip_splattings_filter_is_fused_once(tmp_path, columns, comments, axes):
    expected = sogstream.open(vertex(columns, *comments)).read()
    sizes = np.exp(expected["log_scales"][:, :axes].astype(float))
    fused = np.hypot(sizes, FILTER[:, None])
    expected["log_scales"][:, :axes] = np.log(fused)
    expected["opacities"] *= (sizes / fused).prod(axis=1)
    scene = sogstream.open(data := vertex(columns | {"filter_3D": FILTER}, *comments))
    assert_close(scene.read(), expected)
    assert "filter_3D is fused" in notes(data)
    scene.to_ply(tmp_path / "a.ply")
    again = sogstream.open(tmp_path / "a.ply")
    np.testing.assert_array_equal(again.log_scales[:, :axes], scene.log_scales[:, :axes])


def test_a_size_of_zero_stays_so_unless_a_filter_blurs_it():
    flat = {"scale_1": np.full(20, -np.inf, "f4"), "filter_3D": FILTER}
    found = sogstream.open(vertex(COLUMNS | flat)).read()
    np.testing.assert_allclose(found["log_scales"][:, 1], [-np.inf, *np.log(FILTER[1:])], 1e-6)
    np.testing.assert_allclose(found["opacities"], [FIELDS["opacities"][0], *[0] * 19], 1e-6)


def test_a_compressed_range_may_end_at_a_size_of_zero():
    ends = {f"{end}_{name}": np.zeros(1, "f4") for end in ("min", "max") for name in "xyz"}
    for axis, low, high in ("x", -np.inf, -2), ("y", -np.inf, -np.inf), ("z", -4, -3):
        ends |= {f"min_scale_{axis}": np.float32([low]), f"max_scale_{axis}": np.float32([high])}
    words = np.array([0, 2**32 - 1, 2**30 + 2**15], "u4")
    packed = {f"packed_{name}": words for name in ("position", "rotation", "scale", "color")}
    found = sogstream.open(ply_bytes({"chunk": ends, "vertex": packed})).read()["log_scales"]
    assert found.T.tolist() == [[-np.inf, -2, -np.inf], [-np.inf] * 3, [-4, -3, -4]]


def test_a_file_with_two_scales_is_flat():
    scene = sogstream.open(vertex(without("scale_2")))
    assert scene.info.model == "2dgs"
    np.testing.assert_array_equal(scene.log_scales[:, :2], FIELDS["log_scales"][:, :2])
    np.testing.assert_allclose(scene.scales[:, 2], 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("comments", "model"),
    [
        (["SplatRenderMode: mip"], "antialiased"),
        (["splatrendermode:2DGS"], "2dgs"),
        (["postshot.anti_aliasing=1"], "antialiased"),
        (["SplatRenderMode: mip", "postshot.anti_aliasing=0"], "default"),
    ],
)
def test_comments_set_the_model_and_turn_nothing(comments, model):
    others = ("Generated by Nerfstudio 1.1", "Vertical Axis: z", "Île", r"C:\new\x64\u0041")
    scene = sogstream.open(vertex(COLUMNS, *comments, *others))
    assert (scene.info.model, scene.info.comments) == (model, others)
    assert scene.info.generator == "Nerfstudio 1.1"
    assert_close(scene.read(), FIELDS)


def test_comments_of_sogstreams_that_another_program_has_spoilt():
    merged = ("sogstream extras {}", "sogstream extras []")
    scene = sogstream.open(vertex(COLUMNS, f"sogstream fields colors {' '.join(FIELDS)}", *merged))
    assert (scene.fields, scene.info.extras, scene.info.comments) == ((*FIELDS,), None, merged)


def test_other_columns_are_fields_under_safe_names():
    numbers = np.arange(-10, 10)
    others = {"label": "i2", "weight": "f4", "../up": "f8", "means": "u1", "scene_id": "u4"}
    data = vertex(COLUMNS | {name: numbers.astype(dtype) for name, dtype in others.items()})
    scene = sogstream.open(data)
    names = ("label", "weight", "blind____up", "blind_means", "blind_scene_id")
    assert scene.fields == (*FIELDS, *names)
    expected = [numbers.astype(dtype) for dtype in others.values()]
    assert_same(scene.read(names), dict(zip(names, expected, strict=True)))
    assert_same(scene.read(["nz", "nx"]), {name: COLUMNS[name] for name in ("nz", "nx")})
    np.testing.assert_array_equal(scene.read("normals")["normals"][:, 1], COLUMNS["ny"])
    assert "'../up' is the field blind____up" in notes(data)


def test_normals_turn_with_the_scene_under_either_name():
    quarter = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]
    turned = sogstream.open(CLEAN).transform(quarter).read(["normals", "nx", "ny", "nz"])
    expected = [-COLUMNS["ny"], COLUMNS["nx"], COLUMNS["nz"]]
    np.testing.assert_allclose(turned.pop("normals").T, expected, atol=1e-6)
    np.testing.assert_allclose([*turned.values()], expected, atol=1e-6)


def test_rows_that_cannot_be_drawn_are_kept_and_counted():
    columns = as_type("f4")
    columns["x"][0], columns["opacity"][1:4] = np.nan, (np.inf, -np.inf, -1000)
    for index in range(4):
        columns[f"rot_{index}"][5] = 0
    scene = sogstream.open(vertex(columns))
    values = scene.read()
    assert np.isnan(values["means"][0, 0]) and not values["quats"][5].any()
    assert values["opacities"][1:4].tolist() == [1, 0, 0]
    assert np.isfinite(scene.info.bounds).all()
    assert "note: <bytes>: 2 of 20 splats are invalid" in notes(vertex(columns))


def test_sizes_that_look_linear_are_read_as_stated_with_a_note():
    linear = {name: np.exp(COLUMNS[name]) for name in ("scale_0", "scale_1", "scale_2")}
    data = vertex(COLUMNS | linear)
    np.testing.assert_array_equal(sogstream.open(data).log_scales[:, 1], linear["scale_1"])
    assert "linear" in notes(data) and not notes(CLEAN)


def test_validate_tells_of_doubles_and_reads_a_text_file():
    assert "rounded to float32" in notes(FORMS["double"])
    [finding] = sogstream.validate(FORMS["ASCII"][:-100])
    assert finding.severity == "error" and "truncated" in finding.message


@pytest.mark.parametrize(
    "options",
    [{"colour_ranges": False}, {"encoding": "binary_big_endian"}, {"encoding": "ascii"}],
    ids=str,
)
def test_forms_of_compressed_files(options):
    data, fields = compressed_file(300, **options)
    scene = sogstream.open(data + b"\n")
    assert scene.info.format == "compressed-ply"
    assert_close(scene.read(), fields)


@pytest.mark.parametrize("encoding", ["binary_little_endian", "ascii"])
def test_a_file_without_rows_may_end_in_a_blank_line(encoding):
    assert len(sogstream.open(trainer_file(0, encoding=encoding)[0] + b"\n")) == 0


CLOUD = without("f_", "opacity", "scale", "rot") | RGB
PACKED, TEXT = compressed_file(300)[0], FORMS["ASCII"]
REFUSED = {
    "point cloud.*rot_0.*scale_0.*opacity.*point_cloud.ply": vertex(CLOUD),
    "is a mesh": vertex(CLOUD).replace(b"end_header", FACES + b"end_header") + bytes(13),
    "lacks the columns opacity$": vertex(without("opacity")),
    "lacks the columns rot_3$": vertex(without("rot_3")),
    "f_rest_3 is missing": vertex(without("f_rest_3")),
    "8 f_rest columns": vertex(without("f_rest_8")),
    "scale_1 is uint16": vertex(COLUMNS | {"scale_1": np.ones(20, "u2")}),
    f"truncated.*{len(CLEAN) - 1:,} bytes.*{len(CLEAN):,}": CLEAN[:-1],
    "truncated.*end_header": CLEAN[:200],
    "truncated.*gzip": FORMS["gzip"][:-100],
    "truncated.*19 rows.*20": TEXT[: TEXT.rindex(b"\n", 0, -1)],
    "truncated or malformed": TEXT[:-100],
    "20 rows, but its header states 19": TEXT.replace(b"vertex 20", b"vertex 19"),
    "20 rows, but its header states 0": TEXT.replace(b"vertex 20", b"vertex 0"),
    "52 rows, but its header states 51": FORMS["ASCII, elements"].replace(b"x 20", b"x 19"),
    "52 rows, but its header states 32": FORMS["ASCII, elements"].replace(b"x 20", b"x 0"),
    f"{len(PACKED) + 1:,} bytes, but": PACKED.replace(b"end_header\n", b"end_header\n\0"),
    "bytes, but its header": PACKED[:-1].replace(b"end_header\n", b"end_header\n\n") + b"\n",
    "accounts for.*header is wrong": CLEAN.replace(b"vertex 20", b"vertex 19"),
    "line ends": trainer_file(300)[0].replace(b"\n", b"\r\n"),
    "'face' has the list": CLEAN.replace(b"element", FACES + b"element"),
    "line 4 .* unknown type": CLEAN.replace(b"float x", b"real x"),
    "line 5 .* repeats a property": CLEAN.replace(b"float y", b"float x"),
    "line 3 .* malformed": CLEAN.replace(b"vertex 20", b"vertex -20"),
    "no element vertex": ply_bytes({"vertex_0": COLUMNS}),
    "is truncated: it has": PACKED[:-1],
    "chunk has 1 rows, but 300 splats need 2": PACKED.replace(b"chunk 2", b"chunk 1"),
    "needs the property max_b": PACKED.replace(b"max_b", b"max_c"),
}


@pytest.mark.parametrize("said", REFUSED)
def test_refusals(said):
    assert_refused(REFUSED[said], said)


@pytest.mark.parametrize("encoding", ["binary_little_endian", "ascii"])
def test_doubles_that_float32_would_round_together_get_an_origin(encoding):
    north = COLUMNS["y"].astype("f8") + 5_400_000
    scene = sogstream.open(vertex(COLUMNS | {"y": north}, encoding=encoding))
    np.testing.assert_allclose(scene.read()["means"][:, 1], north - scene.info.origin[1], atol=1e-5)
    rounded_already = north.astype("f4").astype("f8")
    assert sogstream.open(vertex(COLUMNS | {"y": rounded_already})).info.origin is None
