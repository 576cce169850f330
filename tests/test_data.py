import io
import shutil
import subprocess
import sys
import tarfile
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import h5py
import numpy as np
import pytest
import trimesh

import gsda
from gsda.data.adversarial import (
    AdversarialSet,
    export_npz,
    export_ply,
    import_npz,
    read_set,
    write_sets,
)
from gsda.data.archives import download
from gsda.data.dataset import read_header, read_split
from gsda.data.releases import read_dataset
from gsda.runtime.files import atomic, sha256
from gsda.settings.jobs import DataJob
from tests.conftest import ROOT

CLOUDS = np.random.default_rng(0).random((6, 80, 3)).astype(np.float32)


def read(source, **options):
    return read_dataset(
        DataJob(source=str(source), **{"points": 64, **options}), source.parent / "scratch"
    )


def write_h5(path, data=CLOUDS, label=(0, 1, 0, 1, 0, 1)):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["data"], file["label"] = data, np.array(label)[:, None]


@pytest.fixture
def release(tmp_path):
    folder = tmp_path / "my data" / "modelnet40_ply_hdf5_2048"
    for name in ("train0", "train1", "test0"):
        write_h5(folder / f"ply_data_{name}.h5")
    (folder / "shape_names.txt").write_bytes("\ufeffchaise é\r\nnight stand\r\n".encode())
    (folder / "train_files.txt").write_text(
        "data/x/ply_data_train0.h5\ndata/x/ply_data_train1.h5\n"
    )
    return folder


@pytest.mark.parametrize("kind", [None, "zip", "gztar"])
def test_the_hdf5_release_as_a_folder_or_an_archive(release, tmp_path, kind):
    source = (
        tmp_path / shutil.make_archive(tmp_path / "a", kind, release.parent) if kind else release
    )
    read(source, train_shapes=8).save(tmp_path / "data.h5")
    header, train = read_header(tmp_path / "data.h5"), read_split(tmp_path / "data.h5", "train")
    assert (header["classes"], header["up"]) == (["chaise é", "night stand"], "y")
    assert np.bincount(train.labels).tolist() == [4, 4]
    np.testing.assert_allclose(np.linalg.norm(train.points, axis=2).max(1), 1, atol=1e-6)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "truncated"),
        (lambda path: path.unlink(), "No such file"),
        (partial(write_h5, label=[0, 1, 2, 0, 0, 0]), "label 2 is out of range"),
        (partial(write_h5, data=CLOUDS * np.nan), "NaN"),
        (partial(write_h5, data=CLOUDS[:, :10]), "too few points"),
    ],
)
def test_a_spoiled_release_names_its_file(release, spoil, message):
    spoil(release / "ply_data_train1.h5")
    with pytest.raises(gsda.InputError, match=f"ply_data_train1.h5: .*{message}"):
        read(release)


def test_the_resampled_release_has_two_variants(tmp_path):
    for variant, classes in {
        "modelnet40": ["bed", "cup", "tv_stand"],
        "modelnet10": ["bed", "tv_stand"],
    }.items():
        (tmp_path / f"{variant}_shape_names.txt").write_text("\n".join(classes))
        for number, split in enumerate(["train", "test"]):
            (tmp_path / f"{variant}_{split}.txt").write_text(
                "\n".join(f"{c}_000{number}" for c in classes)
            )
            for name in classes:
                (tmp_path / name).mkdir(exist_ok=True)
                np.savetxt(
                    tmp_path / name / f"{name}_000{number}.txt",
                    np.tile(CLOUDS[0], 2),
                    delimiter=",",
                )
    assert read(tmp_path).test.ids == ["bed_0001", "cup_0001", "tv_stand_0001"]
    assert read(tmp_path, variant="modelnet10").classes == ["bed", "tv_stand"]


def test_scanobjectnn_defaults_to_its_hardest_variant(tmp_path):
    for split in ("training", "test"):
        for variant in ("objectdataset", "objectdataset_augmentedrot_scale75"):
            write_h5(tmp_path / "h5_files" / "main_split" / f"{split}_{variant}.h5", label=[14] * 6)
    found = read(tmp_path)
    assert "scale75" in found.name
    assert found.classes[found.test.labels[0]] == "toilet"


@pytest.mark.parametrize(
    ("name", "options", "longest"),
    [("{}_0001.off", {}, 1), ("a.STL", {}, 2), ("a.ply", {"up": "z"}, 1)],
)
def test_folders_of_meshes_come_out_upright(tmp_path, name, options, longest):
    for kind in ("bed", "desk"):
        for split in ("train", "Test"):
            (folder := tmp_path / "set" / kind / split).mkdir(parents=True)
            trimesh.creation.box((1, 1, 5)).export(folder / name.format(kind))
            (folder / "._junk.off").write_text("not a mesh")
    assert np.ptp(read(tmp_path / "set", **options).test.points[0], axis=0).argmax() == longest


def test_archive_members_may_not_escape(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../../escaped", "x")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../../escaped"), io.BytesIO())
    for name in ("a.zip", "a.tar"):
        with pytest.raises(gsda.InputError, match=f"{name}: .*escapes"):
            read(tmp_path / name)
    assert not (tmp_path / "escaped").exists()


def test_all_of_modelnet40(samples, tmp_path):
    subprocess.run(
        [sys.executable, ROOT.parent / "shared/modelnet40/unpack.py", tmp_path / "m"], check=True
    )
    found = read(tmp_path / "m", points=1024)
    assert (found.name, found.train.points.shape, len(found.test.ids)) == (
        "ModelNet40",
        (9843, 1024, 3),
        2468,
    )
    assert found.test.ids[0].startswith(found.classes[found.test.labels[0]])


@pytest.fixture
def server(tmp_path):
    """A local server of tmp_path / "served"."""
    (tmp_path / "served").mkdir()
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    ) as httpd:
        Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_a_download_tries_each_mirror_and_keeps_only_the_right_bytes(server, tmp_path):
    (tmp_path / "served/good").write_bytes(b"data")
    (tmp_path / "served/bad").write_bytes(b"dat")
    checksum, path = sha256(tmp_path / "served/good"), tmp_path / "downloads/a.zip"
    with pytest.raises(gsda.InputError, match=f"Fetch {server}/gone .* save it as .*a.zip"):
        download([f"{server}/gone", f"{server}/bad"], checksum, path)
    assert not list(path.parent.iterdir())
    download([f"{server}/{name}" for name in ("gone", "bad", "good")], checksum, path)
    with pytest.raises(gsda.InputError, match=r"a\.zip: has the wrong checksum"):
        download([f"{server}/good"], "0" * 64, path)
    assert path.read_bytes() == b"data"


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "a") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_adversarial_sets_travel(tmp_path):
    labels, classes = np.array([0, 1] * 3), ["a", "b\nend_header"]
    one = AdversarialSet(CLOUDS + 1, CLOUDS, labels, 1 - labels, list("uvwxyz"), classes)
    write_sets(tmp_path / "a.h5", {"k=5/2": one}, classes)
    export_npz(tmp_path / "a.npz", read_set([tmp_path / "a.h5"] * 2))
    with np.load(tmp_path / "a.npz") as file:
        assert (file["test_pc"].shape, file["target_label"].dtype) == ((12, 80, 3), np.uint8)
    back = import_npz(tmp_path / "a.npz", classes)
    np.testing.assert_array_equal([back.adversarial[:6], back.clean[6:]], [CLOUDS + 1, CLOUDS])
    with pytest.raises(gsda.InputError, match="calls class 0"):
        import_npz(tmp_path / "a.npz", classes[::-1])
    export_ply(tmp_path / "ply", one)
    np.testing.assert_array_equal(
        gsda.read_cloud(tmp_path / "ply/00005-adversarial.ply"), CLOUDS[5] + 1
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"test_pc": np.array([CLOUDS[0], CLOUDS[0, :5]], object)}, "pickle"),
        ({"test_label": [0, 7]}, "label 7 is out of range"),
        ({"target_label": [1, 1]}, "cloud 1 equals its label"),
    ],
)
def test_bad_npz_files(tmp_path, change, message):
    np.savez(tmp_path / "a.npz", **{"test_pc": CLOUDS[:2], "test_label": [0, 1], **change})
    with pytest.raises(gsda.InputError, match=f"a.npz: .*{message}"):
        import_npz(tmp_path / "a.npz", ["a", "b"])
