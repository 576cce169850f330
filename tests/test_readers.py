import contextlib
import io

import numpy as np
import pandas as pd
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from pypcd4 import PointCloud

import gsda
from gsda.data.adversarial import write_ply
from gsda.data.readers import SUFFIXES
from gsda.data.text import parse_points

POINTS = np.random.default_rng(0).standard_normal((30, 3)).round(4).astype(np.float32)
BOX = trimesh.creation.box((1, 2, 3))


def stored(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


@given(
    points=st.lists(
        st.tuples(*[st.floats(-1e6, 1e6).map(lambda x: round(x, 3))] * 3), min_size=1, max_size=8
    ),
    layout=st.sampled_from(
        [(s, ".") for s in (" ", "  ", "\t", ",", ", ", ";")] + [(s, ",") for s in " \t;"]
    ),
    first=st.sampled_from(["", "header", "HEADER", "count", "# made by hand, today"]),
    extra=st.sampled_from([[], ["255", "0", "7"], ["wall"]]),
    ending=st.sampled_from(["\n", "\r\n", "\r", " \n", "\n\n"]),
    form=st.sampled_from([".3f", ".9e", "+.3f"]),
)
def test_text_reads_the_same_however_it_is_laid_out(points, layout, first, extra, ending, form):
    separator, mark = layout
    rows = [[format(x, form).replace(".", mark) for x in point] + extra for point in points]
    names = separator.join("xyzabc"[: len(rows[0])])
    first = {"header": names, "HEADER": names.upper(), "count": str(len(points))}.get(first, first)
    assert parse_points(ending.join([first, *map(separator.join, rows)])).tolist() == [
        list(p) for p in points
    ]


@pytest.fixture(scope="module")
def valid(tmp_path_factory):
    """A good file of each type."""
    folder = tmp_path_factory.mktemp("valid")
    for suffix in (".off", ".obj", ".stl", ".ply"):
        BOX.export(folder / f"a{suffix}")
    np.save(folder / "a.npy", POINTS)
    PointCloud.from_xyz_points(POINTS).save(folder / "a.pcd")
    for suffix in (".xyz", ".pts", ".txt", ".csv", ".tsv"):
        np.savetxt(
            folder / f"a{suffix}", POINTS, "%.4f", {".csv": ",", ".tsv": "\t"}.get(suffix, " ")
        )
    return folder


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_type_in_upper_case(valid, tmp_path, suffix):
    cloud = gsda.read_cloud(
        stored(tmp_path, f"A{suffix.upper()}", (valid / f"a{suffix}").read_bytes())
    )
    if len(cloud) == 1024:
        np.testing.assert_allclose((np.abs(cloud) / [0.5, 1, 1.5]).max(1), 1, atol=1e-6)
        assert (np.abs(cloud[:, 0]) > 0.4999).mean() == pytest.approx(6 / 11, abs=0.05)  # by area
    else:
        np.testing.assert_array_equal(cloud, POINTS)


@pytest.mark.filterwarnings("ignore")
@given(
    suffix=st.sampled_from(SUFFIXES),
    at=st.floats(0, 1),
    cut=st.integers(0, 400),
    junk=st.binary(max_size=6),
)
def test_a_damaged_file_gives_a_cloud_or_one_line_naming_it(valid, suffix, at, cut, junk):
    raw = (valid / f"a{suffix}").read_bytes()
    start = int(at * len(raw))
    path = stored(valid, f"damaged{suffix}", raw[:start] + junk + raw[start + cut :])
    try:
        cloud = gsda.read_cloud(path)
    except gsda.InputError as error:
        assert str(error).startswith(str(path))
        assert "\n" not in str(error)
    else:
        assert cloud.shape[1:] == (3,)
        assert np.isfinite(cloud).all()


@given(st.text('0123456789.,;-e xyz#"\t\n', max_size=60))
def test_any_text_gives_points_or_an_input_error(text):
    with contextlib.suppress(gsda.InputError):
        assert parse_points(text).shape[1] == 3


@pytest.mark.parametrize(
    "save",
    [
        lambda frame: frame.to_csv(),
        lambda frame: frame[["z", "x", "y"]].to_csv(index=False, sep=";", decimal=","),
        lambda frame: frame.to_csv(index=False, decimal=","),
        lambda frame: frame.set_axis(range(3), axis=1).to_csv(index=False),
        lambda frame: frame.set_axis(range(3), axis=1).to_csv(),
        lambda frame: frame.to_csv(index=False, sep="\t").encode("utf-16"),
        lambda frame: frame.to_csv(index=False).encode("utf-8-sig"),
        lambda frame: "//" + frame.assign(i=7)[["i", "x", "y", "z"]].to_csv(index=False, sep=" "),
    ],
)
def test_as_programs_save_tables(tmp_path, save):
    path = stored(tmp_path, "a.csv", save(pd.DataFrame(POINTS, columns=list("xyz"))))
    np.testing.assert_array_equal(gsda.read_cloud(path), POINTS)


def test_off_with_glued_counts_and_comments(valid, tmp_path):
    text = (
        (valid / "a.off")
        .read_text()
        .replace("OFF\n", "# a box\nOFF")
        .replace("\n3 ", " # next\n\n3 ", 1)
    )
    np.testing.assert_array_equal(
        gsda.read_cloud(stored(tmp_path, "b.off", text)), gsda.read_cloud(valid / "a.off")
    )


def test_our_ply_reads_back_and_can_be_thinned(tmp_path):
    write_ply(tmp_path / "a.ply", POINTS, "a comment")
    np.testing.assert_array_equal(gsda.read_cloud(tmp_path / "a.ply"), POINTS)
    assert len(np.unique(gsda.read_cloud(tmp_path / "a.ply", 20), axis=0)) == 20
    with pytest.raises(gsda.InputError, match="too few points"):
        gsda.read_cloud(tmp_path / "a.ply", 31)


def pickled():
    np.save(buffer := io.BytesIO(), np.array([{}], object))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xyz", "", "no points"),
        ("a.xyz", "1 2 nan\n", "NaN"),
        ("a.xyz", "1 2 3\n4 5\n", "point 2 has no z"),
        ("a.csv", "1,2,3\n#DIV/0!,2,3\n", "point 2 has '#DIV/0!' for x"),
        ("a.csv", "1,2,3\n1,n/a,3\n", "point 2 has 'n/a' for y"),
        ("a.tsv", "0.5\t1,280\t3\n", "ambiguous"),
        ("a.pts", "3\n1 2 3\n", "cut short"),
        ("a.csv", "x,y,intensity\n1,2,3\n", "no z"),
        ("a.csv", "-0,25,1,05,0,5\n", "ambiguous"),
        ("a.npy", pickled(), "pickle"),
        ("a.off", BOX.export(file_type="off")[:-30], "cut short"),
        ("a.ply", BOX.export(file_type="ply")[:-30], "cannot be read"),
        ("a.ply", BOX.export(file_type="ply", encoding="ascii")[:-30], "cut short"),
        ("a.stl", BOX.export(file_type="stl")[:-30], ""),
        ("a.stl", BOX.export(file_type="stl_ascii")[:-300], ""),
        ("a.las", "", "no known type"),
    ],
)
def test_refusals(tmp_path, name, content, message):
    with pytest.raises(gsda.InputError, match=f"{name}: .*{message}"):
        gsda.read_cloud(stored(tmp_path, name, content))


def test_real_files(samples):
    paths = [path for path in samples.iterdir() if path.suffix != ".md" and "no_z" not in path.name]
    clouds = {path.name: gsda.read_cloud(path) for path in paths}
    assert all(len(cloud) >= 1024 for cloud in clouds.values())
    np.testing.assert_array_equal(clouds["bathtub_0002.off"], clouds["bathtub_0002_glued.off"])
    np.testing.assert_allclose(
        clouds["flower_pot_ascii.pcd"], clouds["flower_pot_ascii.ply"], atol=1e-5
    )
    with pytest.raises(gsda.InputError, match="has no z"):
        gsda.read_cloud(samples / "data2D_no_z.ply")
