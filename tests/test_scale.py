"""Memory, interruption and large batches. Speed is for the benchmarks."""

import sys

import pytest
import torch
from cases import close, make, run_python
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_cutoff_decoders import (
    all_pairs_loss,
    decode_edges,
    rank_links,
    reconstruction_report,
    sampled_loss,
    top_links,
)


@pytest.mark.skipif(sys.platform != 'linux', reason='reads Linux counters')
@pytest.mark.slow
def test_memory_refusal_and_interruption():
    out = run_python("""
        import os, resource, signal, threading, torch
        from pyg_cutoff_decoders import *

        def calls(n):
            z = torch.randn(n, 16, requires_grad=True)
            edges, decoder = torch.randint(n, (2, n)), CutoffDecoder(16)
            try:
                decode_edges(decoder, z, max_edges=n * n // 4)
            except ValueError:
                print('refused')
            decode_edges(decoder, z, num_edges=n)
            all_pairs_loss(decoder, z, edges, regularization=1).backward()
            top_links(decoder, z, 10)
            rank_links(decoder, z, edges)
            decoder.bias = -20.0
            reconstruction_report(decoder, z, edges).distance
            sample_edges(decoder, z)
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024

        print(-calls(300) + calls(20_000))  # Dense, one matrix is 1,600 MB.

        z = torch.randn(3_000_000, 1)  # Hours of work.
        # The signal must meet the sweep, and not the compiler.
        all_pairs_loss(CutoffDecoder(1), z[:3000], [[0], [1]])
        threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            all_pairs_loss(CutoffDecoder(1), z, [[0], [1]])
        except KeyboardInterrupt:
            print('interrupted')
    """).split()
    assert out[:2] == ['refused'] * 2 and out[3] == 'interrupted'
    assert int(out[2]) < 200


class _Counter(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls += 1
        return func(*args, **(kwargs or {}))


def test_thousands_of_graphs_are_one_call():
    decoder, graphs = make('cutoff'), 5000
    z, batch = torch.randn(5 * graphs, 10), torch.arange(5 * graphs) // 5
    edges = 5 * torch.arange(graphs) + torch.tensor([[0], [3]])
    for function, args, options in [
        (all_pairs_loss, [edges], {'regularization': 0.1}),
        (sampled_loss, [edges], {}),
        (reconstruction_report, [edges], {}),
        (decode_edges, [], {'num_edges': 2}),
        (top_links, [2], {}),
        (rank_links, [edges], {}),
    ]:
        with _Counter() as counter:
            function(decoder, z, *args, batch=batch, **options)
        assert 0 < counter.calls < graphs / 2, function
    losses = all_pairs_loss(decoder, z, edges, batch=batch, reduction='none')
    close(losses[-1], all_pairs_loss(decoder, z[-5:], edges[:, :1]))
