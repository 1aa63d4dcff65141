"""Two gloo processes on loopback."""

import datetime
import os
import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from cases import close, gradients, make
from problems import counts, dense_counts, dense_losses, problem
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.nn import GAE

from pyg_cutoff_decoders import all_pairs_loss, reconstruction_report
from pyg_cutoff_decoders.kernels.pairs import Pairs
from pyg_cutoff_decoders.pairs.bands import bands

pytestmark = pytest.mark.skipif(sys.platform != 'linux', reason='uses "lo"')


def same_as_one_process(group):
    for name, kind, n in [
        ('cutoff', 'plain', 300),
        ('cutoff', 'plain', 9),  # One rank gets nothing.
        ('directed', 'shuffled', 300),
        ('cutoff', 'bipartite batch', 300),
    ]:
        p = problem(name, kind, n=n)
        expected = dense_losses(p, regularization=0.01).mean()
        wanted = gradients(expected, p.twin, p.z64)
        for backend in 'numba', 'torch':
            args = p.decoder, p.z, p.edge_index
            options = {**p.options, 'group': group, 'backend': backend}
            loss = all_pairs_loss(*args, regularization=0.01, **options)
            close(loss, expected)
            close(gradients(loss, p.decoder, p.z), wanted)
            report = reconstruction_report(*args, **options)
            assert counts(report) == dense_counts(p, p.counted)
    if dist.get_rank() == 0:  # Must not wait for the other rank.
        assert 0 < report.distance < 1


def different_input_raises_everywhere(group):
    p, rank = problem('cutoff'), dist.get_rank()
    for z, edges in (
        (p.z + rank, p.edge_index),
        (p.z, p.edge_index[:, 9 * rank :]),
    ):
        with pytest.raises(ValueError, match='Every rank'):
            all_pairs_loss(p.decoder, z, edges, group=group)


class LossInside(GAE):
    def forward(self, x, edge_index, group=None):
        return all_pairs_loss(
            self.decoder, self.encode(x), edge_index, group=group
        )


def under_ddp(group):
    x, edges = torch.randn(150, 4), torch.randint(150, (2, 400))
    inside = LossInside(torch.nn.Linear(4, 10), make('cutoff'))
    outside = GAE(inside.encoder, inside.decoder)
    parameters = list(inside.parameters())
    expected = torch.autograd.grad(inside(x, edges), parameters)

    def loss_outside(ddp):
        return all_pairs_loss(outside.decoder, ddp(x), edges, group=group)

    def check(model, find_unused, loss):
        model.zero_grad()
        ddp = DistributedDataParallel(
            model, find_unused_parameters=find_unused
        )
        loss(ddp).backward()
        close([p.grad for p in parameters], expected)

    check(outside, False, loss_outside)
    check(inside, True, lambda ddp: ddp(x, edges, group))
    with pytest.raises(RuntimeError, match='ready only once'):
        check(outside, True, loss_outside)


def worker(rank, path):
    os.environ['GLOO_SOCKET_IFNAME'] = 'lo'
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group(
        'gloo',
        init_method=f'file://{path}',
        rank=rank,
        world_size=2,
        timeout=datetime.timedelta(seconds=120),
    )
    for check in (
        same_as_one_process,
        different_input_raises_everywhere,
        under_ddp,
    ):
        check(dist.group.WORLD)
    dist.barrier()
    dist.destroy_process_group()


@pytest.mark.slow
def test_two_processes(tmp_path):
    torch.multiprocessing.spawn(worker, (tmp_path / 'store',), nprocs=2)


@pytest.mark.parametrize('size', [2, 5])
def test_a_triangle_is_shared_evenly(size):
    n = 20_000
    start = torch.arange(n) + 1
    pairs = Pairs.skipping(start, torch.full([n], n), start[:0], start[:0])
    visits = torch.zeros(n)
    for rank in range(size):
        with mock.patch.multiple(
            dist, get_rank=lambda _, r=rank: r, get_world_size=lambda _: size
        ):
            mine = list(bands(pairs, 16, group=object()))
        work = sum(int((n - start[band]).sum()) for band in mine)
        assert work == pytest.approx(n * n / 2 / size, rel=0.03)
        for band in mine:
            visits[band] += 1
    assert visits.eq(1).all()
