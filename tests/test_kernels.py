"""Each kernel on each backend against float64, with awkward sizes, duplicates and batch 1."""

import os
import shutil
import subprocess
import sys
import weakref
from functools import partial
from importlib import import_module

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import gsda
from gsda import kernels
from gsda.kernels import Edges, cpu
from gsda.kernels.constants import constant, kept
from gsda.kernels.cpu import sieve
from gsda.runtime.batches import attack_batch_size, batch_size, reduced_precision
from tests.conftest import ROOT


@pytest.fixture(
    params=["cpu", "portable", "interpreted", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def backend(request, monkeypatch):
    name = request.param
    if name == "interpreted":
        pytest.importorskip("triton")
        if torch.cuda.is_available():
            pytest.skip("the kernels run for real")
    module = import_module(f"gsda.kernels.{'cuda' if name == 'interpreted' else name}")
    monkeypatch.setattr(kernels, "_backend", lambda tensor: module)
    if name in ("interpreted", "cuda"):
        monkeypatch.setattr(module.dense, "_FEWEST_ROWS", 0)
    with torch.device("cuda" if name == "cuda" else "cpu"):
        yield name


@pytest.fixture(params=[(1, 1000), (1, 1536), (2, 524), (3, 17)], ids=str)
def points(request):
    """On a grid, so that distances are exact and ties and duplicates are everywhere."""
    return lambda: torch.randint(-6, 7, (*request.param, 3)) / 8


def squared(queries, points):
    return (queries.double()[:, :, None] - points.double()[:, None]).square().sum(3)


def test_nearest_takes_the_lowest_index_among_ties(backend, precision, points):
    cloud = points() + 1000
    queries = cloud[:, :300] + 1 / 16
    assert_close(kernels.nearest(queries, cloud), squared(queries, cloud).argmin(2))


@pytest.mark.parametrize("size", [2.0**-40, 1.0, 2.0**40])
def test_nearest_on_a_cpu_misses_nothing_outside_a_slab(points, size):
    """Slightly moved points narrow the search; one far move, or one of no length, must not."""
    cloud = points() * torch.rand(3).mul(4).ceil()
    moves = torch.randint(-1, 2, cloud.shape) / 16
    moves[:, ::50], moves[:, 5] = 0, 2
    for queries in (cloud, cloud + moves, torch.cat([cloud + moves, points()], 1)):
        found = kernels.nearest(size * queries, size * cloud)
        assert_close(found, squared(queries, cloud).argmin(2))


def test_nearest_on_a_cpu_confines_a_nan_to_its_query():
    cloud = torch.rand(2, 524, 3)
    queries = cloud.clone()
    queries[0, 7], queries[1, 7] = torch.nan, torch.inf
    wanted = torch.arange(524).repeat(2, 1).index_fill(1, torch.tensor(7), 0)
    assert_close(kernels.nearest(queries, cloud), wanted)


@pytest.fixture(params=[False, True], ids=["exact", "reduced"])
def precision(request, backend):
    if request.param and backend == "cpu":
        pytest.skip("has its own test of reduced precision")
    with reduced_precision(request.param):
        yield request.param


@pytest.mark.parametrize("k", [1, 20, 70])
def test_knn(backend, precision, points, k):
    cloud = points()
    queries = cloud[:, : 33 if backend == "interpreted" else None]
    if backend == "interpreted" and k != 20 and cloud.shape[1] > 17:
        return pytest.skip("slow in the interpreter")
    expected = squared(queries, cloud).argsort(dim=2, stable=True)[..., :k]
    assert_close(kernels.knn(queries, cloud, k), expected)


@pytest.mark.parametrize("spread", [0, 2])
def test_knn_others_leaves_out_the_point_but_not_its_duplicates(backend, precision, spread):
    cloud = torch.randint(-spread, spread + 1, (1, 150, 3)).float()
    expected = (squared(cloud, cloud) + 1e9 * torch.eye(150)).argsort(dim=2, stable=True)
    assert_close(kernels.knn_others(cloud, 9), expected[..., :9])


def test_knn_in_feature_space(backend, precision):
    features = torch.randn(2, 150, 40)
    found, exact = kernels.knn(features, features, 20), squared(features, features)
    assert_close(exact.gather(2, found), exact.sort(2).values[..., :20], atol=1e-3, rtol=0)


def test_farthest_points(backend, points):
    cloud = points()
    distances, chosen = squared(cloud, cloud), torch.zeros(len(cloud), 1, dtype=torch.long)
    for _ in range(15):
        gaps = distances.take_along_dim(chosen[..., None], 1).amin(1)
        chosen = torch.cat([chosen, gaps.argmax(1, keepdim=True)], 1)
    assert_close(kernels.farthest_points(cloud, 16), chosen)


def test_ball_query(backend, points):
    cloud = points()
    found = kernels.ball_query(cloud[:, :17], cloud, 0.3, 32)
    inside = squared(cloud[:, :17], cloud) <= 0.3**2
    for ball, members in zip(found.flatten(0, 1), inside.flatten(0, 1), strict=True):
        first = members.nonzero()[:32, 0].tolist()
        assert ball.tolist() == first + first[:1] * (32 - len(first))


def agree(kernel, reference, *inputs, rough=False):
    """In values and in gradients; `rough` gradients have the 8 bits of bfloat16."""
    ours = [x.clone().requires_grad_() for x in inputs]
    exact = [x.double().requires_grad_() for x in inputs]
    found, expected = kernel(*ours), reference(*exact)
    weights = torch.randn(found.shape)
    assert_close(found, expected.float(), atol=1e-4, rtol=1e-4)
    gradients = torch.autograd.grad(expected, exact, weights.double())
    for grad, wanted in zip(torch.autograd.grad(found, ours, weights), gradients, strict=True):
        allowed = 0.01 * float(wanted.abs().max()) if rough else 1e-4
        assert_close(grad, wanted.float(), atol=allowed, rtol=1e-4)


@pytest.mark.parametrize("channels", [3, 40, 64])
def test_gathering(backend, channels):
    values, near = torch.randn(2, 524, channels), torch.randn(2, 37, channels)
    index = torch.randint(524, (2, 37, 20))

    def rows(values):
        return values[torch.arange(2)[:, None, None], index]

    agree(lambda v: kernels.gather(v, index), rows, values)
    agree(lambda v: kernels.gather_sum(v, index), lambda v: rows(v).sum(2), values)
    agree(kernels.max_and_mean, lambda v: torch.cat([v.amax(1), v.mean(1)], 1), values)
    agree(
        lambda v, n: kernels.max_on_edges(Edges(v, n, index), 0.2),
        lambda v, n: F.leaky_relu(rows(v) + n[:, :, None], 0.2).max(2).values,
        values,
        near,
    )
    agree(
        lambda v, n: kernels.relu_on_edges(Edges(v, n, index)),
        lambda v, n: (rows(v) + n[:, :, None]).relu(),
        values,
        near,
    )


@pytest.mark.parametrize(
    "shape", [(1, 1000, 128), (1, 1536, 19), (2, 524, 64), (2, 3, 7, 16)], ids=str
)
def test_linear_max(backend, precision, shape):
    inputs, weight = (torch.randint(-16, 17, size) / 8 for size in (shape, (150, shape[-1])))
    inputs[..., -1, :] = inputs[..., 0, :]  # a duplicate point
    if precision:  # only the ties of positive maxima then go to the first row
        inputs[..., 0], weight[:, 0] = 16, 16
    agree(
        kernels.linear_max, lambda x, w: (x @ w.T).max(-2).values, inputs, weight, rough=precision
    )


@pytest.mark.parametrize(
    "shape", [(1, 1000, 300), (1, 1536, 19), (2, 524, 64), (3, 1, 16)], ids=str
)
def test_linear_max_and_mean(backend, precision, shape):
    inputs, weight = (torch.randint(-16, 17, size) / 8 for size in (shape, (150, shape[-1])))
    inputs[:, -1] = inputs[:, 0]  # a duplicate point
    bias = torch.randint(-16, 17, (150,)) / 8 + 1 / 128
    bias[0] -= 512  # a channel that is negative at every point

    def reference(x):
        y = F.leaky_relu(x @ weight.T.double() + bias, 0.25)
        return torch.cat([y.max(1).values, y.mean(1)], 1)

    ours = partial(kernels.linear_max_and_mean, weight=weight, bias=bias, slope=0.25)
    agree(ours, reference, inputs, rough=precision)
    agree(lambda x: ours(x)[:, 150:], lambda x: reference(x)[:, 150:], inputs, rough=precision)


@pytest.mark.parametrize("ball", [0, 5, 32, 64, 70])
@pytest.mark.parametrize("shape", [(1, 1000, 64), (2, 524, 19)], ids=str)
def test_layers_max(backend, precision, shape, ball):
    batch, size, depth = shape
    rows, near, hidden = (
        torch.randint(-2, 3, s) / 2 for s in (shape, (batch, 7, depth), (40, depth))
    )
    bias, weight = torch.randint(-8, 8, (40,)) / 4 + 1 / 8, torch.randint(-2, 3, (150, 40)) / 2
    hidden[0], bias[0], weight[:, 0] = 0, 16, 16
    index = torch.randint(size, (batch, 7, ball))
    index[:, :3, 3:] = index[:, :3, :1]  # as a ball query fills up

    def ours(rows, near=None):
        return kernels.layers_max(Edges(rows, near, index) if ball else rows, hidden, bias, weight)

    def reference(rows, near=None):
        if ball:
            rows = (rows[torch.arange(batch)[:, None, None], index] + near[:, :, None]).relu()
        return ((rows @ hidden.T.double() + bias).relu() @ weight.T.double()).max(-2).values

    agree(ours, reference, *([rows, near] if ball else [rows]), rough=precision)


@pytest.mark.parametrize("shape", [(1, 1000), (2, 524), (3, 17)], ids=str)
def test_a_chain_of_layers_and_of_each_clouds_matrices(backend, shape):
    if backend == "portable":
        pytest.skip("makes no chains")
    points, turn, twist, first, second, weight = (
        torch.randint(-1, 2, s).float()
        for s in ((*shape, 3), (shape[0], 3, 3), (shape[0], 20, 20), (20, 3), (40, 20), (150, 40))
    )
    biases = torch.full((20,), 0.5), torch.full((40,), 0.25)
    second[0], biases[1][0], weight[:, 0] = 0, 64, 16

    def ours(points, turn, twist):
        chain = (kernels.Chain(points) @ turn).then(first, biases[0]) @ twist
        return kernels.layers_max(chain, second, biases[1], weight)

    def reference(points, turn, twist):
        x = (points @ turn @ first.T.double() + biases[0]).relu() @ twist
        return ((x @ second.T.double() + biases[1]).relu() @ weight.T.double()).max(1).values

    rough = backend != "cpu"  # which has its own test of reduced precision
    with reduced_precision(rough):
        agree(ours, reference, points, turn, twist, rough=rough)


def test_square(backend):
    matrices = torch.rand(2, 150, 150) / 8 - 1 / 16
    matrices = matrices + matrices.mT
    assert_close(kernels.square(matrices), (matrices.double() @ matrices.double()).float())


@pytest.mark.parametrize("slope", [0, 0.2, 1])
@pytest.mark.parametrize(
    "shape", [(1, 67, 5), (16, 524, 40), (1000, 3, 64), (1536, 131, 3), (524, 64, 150)], ids=str
)
def test_linear(backend, precision, shape, slope):
    count, depth, channels = shape
    rows, weight = (torch.randint(-16, 17, (n, depth)) / 8 for n in (count, channels))
    bias = torch.randint(-16, 17, (channels,)) / 8 + 1 / 128  # no result lies on the kink
    kept = torch.arange(count)[:, None] % 3 == 0  # the other rows get no gradient

    def ours(x, weight=weight, bias=bias):
        return kernels.linear(x, weight, bias, slope) * kept

    def reference(x, weight=weight, bias=bias):
        return F.leaky_relu(x @ weight.T.double() + bias, slope) * kept

    agree(ours, reference, rows, rough=precision)
    agree(ours, reference, rows, weight, bias, rough=precision)


@pytest.mark.parametrize("shape", [(1000, 3, 3), (1536, 131, 3), (524, 64, 150)], ids=str)
def test_outer(backend, precision, shape):
    left, right = (torch.randint(-16, 17, (shape[0], width)) / 8 for width in shape[1:])
    expected = (left.double().T @ right.double()).float(), left.double().sum(0).float()
    assert_close(kernels.outer(left, right), expected)


@pytest.mark.parametrize("shape", [(1, 3, 1000, 1000), (3, 7, 17, 523), (2, 27, 524, 5)], ids=str)
def test_product(backend, shape):
    batch, count, depth, columns = shape
    rows, matrices = torch.randn(batch, count, depth), torch.randn(batch, depth, columns) / 8
    for layout in (matrices, matrices.mT.contiguous().mT):
        agree(partial(kernels.product, matrices=layout), lambda x: x @ matrices.double(), rows)


@pytest.mark.parametrize("shape", [(1, 3, 1000), (3, 27, 523), (2, 70, 100)], ids=str)
def test_product_at_reduced_precision_on_a_cpu_follows_its_matrices(shape):
    rows, grad = torch.randn(shape, requires_grad=True), torch.randn(shape)
    matrices = constant(torch.linalg.qr(torch.randn(shape[0], shape[2], shape[2])).Q)
    for _ in range(2):
        for view in (matrices, matrices.mT):
            with reduced_precision(True):
                found = kernels.product(rows, view)
                (back,) = torch.autograd.grad(found, rows, grad)
            assert_close(found.double(), rows.double() @ view.double(), atol=3e-3, rtol=0)
            assert_close(back.double(), grad.double() @ view.mT.double(), atol=3e-3, rtol=0)
        matrices.neg_()


def test_a_trained_weight_is_packed_anew_though_its_change_goes_unrecorded():
    rows, weight = torch.randn(2, 524, 64), torch.randn(40, 64, requires_grad=True)
    for _ in range(2):
        assert_close(kernels.linear_max(rows, weight), (rows @ weight.T).amax(1))
        weight.data.neg_()


@pytest.mark.parametrize("depth", [32, 131, 1000])
@pytest.mark.parametrize("size", [1e-24, 1.0, 1e20])
def test_reduced_precision_on_a_cpu_is_close_at_any_scale(depth, size):
    rows, weight = torch.randn(524, depth), torch.randn(40, depth)
    rows[0], rows[1], rows[2] = 0, weight[0], torch.eye(depth)[0]  # the least and largest sums
    rows[-1], weight[1] = rows[1], 0
    rows, bias = (size * rows).requires_grad_(), torch.zeros(40)
    exact, grad = rows.double() @ weight.T.double(), size * torch.randn(524, 40)
    with reduced_precision(True):
        found, best = kernels.linear(rows, weight, bias), kernels.linear_max(rows, weight)
        (back,) = torch.autograd.grad(found, rows, grad)
    lengths = rows.double().norm(dim=1, keepdim=True) * weight.norm(dim=1)
    assert ((found - exact).abs() <= 1e-4 * lengths + 1e-32).all()
    assert ((best - exact.amax(0)).abs() <= 1e-4 * lengths.amax(0) + 1e-32).all()
    assert_close(back / size, grad / size @ weight, atol=5e-3, rtol=0)
    assert not torch.autograd.grad(best.sum(), rows)[0][-1].any()  # a duplicate never wins


@pytest.mark.parametrize("shape", [(1, 1000, 128), (1, 1536, 256), (3, 524, 67)], ids=str)
@pytest.mark.parametrize("size", [1e-24, 1.0, 1e20])
def test_sifted_maxima_are_those_of_float64(shape, size):
    """On a smooth surface, where many rows come close to each maximum."""
    if not sieve.FAST_INTEGERS:
        pytest.skip("needs AVX2")
    batch, count, depth = shape
    rows = (F.normalize(torch.randn(batch, count, 3), dim=2) @ torch.randn(3, depth)).relu()
    weight = torch.randn(150, depth)
    weight[0], weight[1], weight[2] = 0, torch.eye(depth)[0], -1e-6 * weight[2].abs()
    weight[3] = rows[0, rows[0].norm(dim=1).argmax()]  # the largest sum
    rows = size * (rows - 5)
    rows[:, -1] = rows[:, 0]
    with reduced_precision(True):
        assert sieve.worth_sifting(count, depth)
        best, winners = cpu.linear_max(rows, weight)
    exact = rows.double() @ weight.T.double()
    lengths = (rows / size + 5).double().norm(dim=2).max() * size * weight.double().norm(dim=1)
    missed = exact.amax(1) - exact.gather(1, winners[:, None].long())[:, 0]
    assert (missed > 1e-5 * lengths).sum() <= 1 and (missed <= 2e-3 * lengths).all()
    assert ((best - exact.amax(1) + missed).abs() <= 1e-5 * lengths + 1e-37).all()
    assert (winners < count - 1).all() and not winners[:, 0].any()  # ties go to the first


@pytest.mark.parametrize("ball", [0, 32])
def test_layers_max_at_reduced_precision_on_a_cpu(ball):
    rows, near = torch.randn(2, 524, 64, requires_grad=True), torch.randn(2, 37, 64)
    layers, index = (torch.randn(100, 64), torch.randn(100), torch.randn(150, 100)), None
    if ball:
        index = torch.randint(524, (2, 37, ball))
        index[:, :20, 9:] = index[:, :20, :1]  # as a ball query fills up

    def results(x, near, *layers):
        best = kernels.layers_max(Edges(x, near, index) if ball else x, *layers)
        return best, torch.autograd.grad(best.square().sum(), x)[0]

    with reduced_precision(True):
        best, grad = results(rows, near, *layers)
    exact, wanted = results(*(x.double() for x in (rows, near, *layers)))
    assert (best - exact).abs().max() < 1e-3 * exact.std()
    assert (grad - wanted).norm() < 0.03 * wanted.norm()  # a near tie may change a winner


def test_the_longest_chain_at_reduced_precision_on_a_cpu():
    given = torch.randn(3, 524, 3), torch.randn(3, 3, 3), torch.randn(3, 70, 70)
    constants = [torch.randn(s) for s in ((70, 3), 70, (70, 70), 70, (100, 70), 100, (150, 100))]

    def results(kind):
        rows, turn, twist = leaves = [x.to(kind, copy=True).requires_grad_() for x in given]
        a, b, c, d, *last = (x.to(kind) for x in constants)
        x = kernels.chained(rows, 100) @ turn
        x = (
            x.then(a, b).then(c, d)
            if kind == torch.float32
            else ((x @ a.T + b).relu() @ c.T + d).relu()
        )
        best = kernels.layers_max(x @ twist, *last)
        return best, torch.autograd.grad(best.square().sum(), leaves)

    with reduced_precision(True):
        best, grads = results(torch.float32)
    exact, wanted = results(torch.float64)
    assert (best - exact).abs().max() < 1e-3 * exact.std()
    assert all((g - w).norm() < 0.03 * w.norm() for g, w in zip(grads, wanted, strict=True))


def test_an_edited_helper_is_compiled_again_into_the_kernels_of_other_files(tmp_path):
    shutil.copytree(ROOT / "gsda", tmp_path / "gsda", ignore=shutil.ignore_patterns("__pycache__"))
    code = (
        "import torch, gsda.kernels as k; x = torch.eye(3)[None]; print(k.nearest(x, x).tolist())"
    )
    run = partial(subprocess.check_output, [sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert run() == "[[0, 1, 2]]\n"
    simd = tmp_path / "gsda/kernels/cpu/simd.py"
    simd.write_text(simd.read_text().replace('fcmp_ordered(">"', 'fcmp_ordered("<"'))
    assert run() == "[[0, 0, 0]]\n"


@pytest.mark.parametrize(("capability", "used"), [((7, 5), False), ((8, 6), True)])
def test_triton_is_left_to_the_cards_that_it_supports(monkeypatch, capability, used):
    pytest.importorskip("triton")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda card: capability)
    assert kernels._runs_triton.__wrapped__(torch.device("cuda")) == used


def test_many_threads_do_not_multiply_large_graph_bases(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    sizes = [batch_size(points, torch.device("cpu"), lightness=8) for points in (1024, 10_000)]
    assert sizes == [64, 1]


def test_gpu_batches_follow_free_memory_up_to_a_full_card(monkeypatch):
    def sizes(gigabytes):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda card: (gigabytes * 10**9, None))
        attacks = [attack_batch_size(model, 1024, card) for model in models]
        return [*attacks, batch_size(1024, card)]

    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda card: 0)
    card = torch.device("cuda")
    models = [gsda.build_model(name, width=0.125) for name in ("pointnet", "dgcnn", "pointmlp")]
    assert sizes(80) == sizes(140) == [1024, 512, 128, 256]
    *attacks, judged = sizes(7)
    assert attacks[1] >= 100, "a set of the gpu preset is one batch"
    assert judged * 65e6 < 5e9, "the unfused DGCNN holds 65 MB a cloud"


def test_a_weight_that_changes_in_place_is_packed_again():
    rows, weight, bias = torch.randn(100, 8), constant(torch.randn(5, 8)), torch.zeros(5)
    before = kernels.linear(rows, weight, bias)
    assert_close(kernels.linear(rows, weight.mul_(2), bias), 2 * before)
    trained = weight.clone().requires_grad_()
    assert_close(kernels.linear(rows, trained, bias), 2 * before)
    trained.data.mul_(2)  # as an optimiser may, with no trace in its version
    assert_close(kernels.linear(rows, trained, bias), 4 * before)


def test_a_constant_is_packed_once_until_it_changes_or_is_freed():
    weight, packs = constant(torch.randn(5, 8)), []

    def pack(matrix):
        packs.append(matrix.shape)
        return matrix.clone()

    assert kept(pack, weight) is kept(pack, weight.detach())
    assert torch.equal(kept(pack, weight.T), weight.T)
    assert torch.equal(kept(pack, weight.mul_(2)), weight)
    assert packs == [(5, 8), (8, 5), (5, 8)]
    packed = weakref.ref(kept(pack, weight))
    del weight
    assert packed() is None


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("count", [100, 300])
def test_cpu_layers_do_not_depend_on_how_the_work_is_shared(count, threads, monkeypatch):
    rows, weight, bias = torch.randn(3, count, 64), torch.randn(150, 64), torch.randn(150)
    matrices = constant(torch.randn(1, 64, 70))

    def results():
        with reduced_precision(True):
            thin = kernels.product(rows[:1], matrices)
            return kernels.linear_max(rows, weight), kernels.linear(rows[0], weight, bias, 0), thin

    expected = results()
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert_close(results(), expected, atol=0, rtol=0)


def test_triton_kernels_compile_for_hopper():
    pytest.importorskip("triton")
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.compile_triton"]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert len(set(run.stdout.split())) == 17
