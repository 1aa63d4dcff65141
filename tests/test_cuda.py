"""Every public name on CUDA: on a card if there is one, and else emulated."""

import copy
import functools
import importlib.util
import inspect
import re

import pytest
import torch
from cases import CASES, F, inputs, make, perturb
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.nn import GAE, GCN, VGAE, DistMult, InnerProductDecoder
from torch_geometric.transforms import RandomLinkSplit

import pyg_cutoff_decoders as package
from pyg_cutoff_decoders import bounds, graphs, models, plots, transforms
from pyg_cutoff_decoders.ops import backend

N = 12
pytestmark = pytest.mark.usefixtures('cuda')
needs_triton = pytest.mark.skipif(
    not importlib.util.find_spec('triton'), reason='It needs Triton'
)


@pytest.fixture
def twins(monkeypatch):
    """Runs plain torch on the card, as where Triton is not installed."""
    monkeypatch.setattr(backend, '_HAS_TRITON', False)


class Problem:
    """A small graph on one device, with embeddings on the same or another."""

    def __init__(self, device, graph_device):
        torch.manual_seed(0)
        self.device = torch.device(device)
        self.graph_device = graph_device
        self.z = torch.randn(N, F).to(device).requires_grad_()
        self.decoder = make('cutoff', device=device)
        pairs = torch.combinations(torch.arange(N)).T
        pairs = pairs[:, torch.randperm(pairs.size(1))].to(graph_device)
        self.arcs, self.val, self.test, self.negatives = pairs[:, :36].split(
            [24, 4, 4, 4], dim=1
        )
        self.edges = torch.cat([self.arcs, self.arcs.flip(0)], dim=1)
        self.time = torch.arange(24, device=graph_device)
        self.nodes = self.time[:5]

    def with_gradients(self, out, module=None):
        leaves = [self.z, *(module or self.decoder).parameters()]
        return out, torch.autograd.grad(
            out.square().sum(), leaves, allow_unused=True
        )


def types_of(edge_index):
    return edge_index.sum(dim=0) % 2


# Each use yields results that must equal the CPU's, and lie where `z` does.
USES = []


def use(function):
    USES.append(function)
    return function


@use
def factors_and_edge_logits(p):
    yield package.factors(p.decoder, p.z)
    scale = p.z[:, 0]
    factors = package.Factors(p.z, left_scale=scale)
    yield p.with_gradients(package.edge_logits(factors, p.arcs))
    yield p.decoder((p.z, p.z[:5]), p.arcs % 5)
    yield p.decoder(p.z, p.arcs.tolist())
    yield package.CutoffDecoder.from_graph(p.edges, F).to(p.device).bias
    noisy = package.CutoffDecoder(F, noise=0.1).to(p.device)
    assert noisy(p.z, p.arcs).device == p.z.device


@use
def graphite(p):
    refinement = package.GraphiteRefinement(F, 4, in_channels=F).to(p.device)
    batch = torch.arange(N, device=p.graph_device) // 6
    yield p.with_gradients(refinement(p.z, p.z, batch), refinement)
    decoder = package.GraphiteDecoder(F, 4).to(p.device)
    yield decoder(p.z, p.arcs % 6, batch=batch)


@use
def losses_over_all_pairs(p):
    args = p.decoder, p.z, p.edges
    for loss in package.all_pairs_loss, package.softmax_loss:
        yield p.with_gradients(loss(*args, exclude=p.val))
    yield p.with_gradients(package.squared_loss(*args))
    weight = p.time.repeat(2) + 1.0
    yield package.squared_loss(*args, edge_weight=weight, reduction='node')
    yield package.all_pairs_loss(*args, regularization=0.1, pos_weight=2)


@use
def sampling(p):
    args = p.decoder, p.z, p.edges
    yield p.with_gradients(package.sampled_loss(*args, p.negatives))
    generator = torch.Generator(p.device).manual_seed(0)
    for options in {}, {'generator': generator}:
        loss = package.sampled_loss(*args, exclude=p.val, **options)
        assert p.with_gradients(loss)[1][0].any()
        edges = package.sample_edges(p.decoder, p.z, **options)
        assert edges.device == loss.device == p.z.device


@use
def decoding(p):
    report = package.reconstruction_report(p.decoder, p.z, p.edges)
    assert isinstance(report, package.ReconstructionReport)
    yield report.wrong_pairs, report.per_node
    yield package.decode_edges(p.decoder, p.z, exclude=p.val)
    yield package.decode_edges(p.decoder, p.z, num_edges=4)


@use
def batches(p):
    batch = Batch.from_data_list([graphs.star(5), graphs.grid([2, 3])])
    batch = batch.to(p.graph_device)
    args = p.decoder, p.z, batch
    yield p.with_gradients(package.all_pairs_loss(*args))
    yield p.with_gradients(package.squared_loss(*args))
    yield package.softmax_loss(*args)
    yield [x.f1 for x in package.reconstruction_report(*args).per_graph]
    yield package.decode_edges(p.decoder, p.z, batch=batch.batch)
    yield package.top_links(p.decoder, p.z, 2, batch=batch.batch)
    assert package.sampled_loss(*args).device == p.z.device


def rankings(p, decoder, z, typed=False):
    def graph(index):
        edge_type = types_of(index) if typed else None
        return package.EdgeSet(index, N, edge_type=edge_type)

    known = graph(p.arcs)
    edge_type = p.nodes % 2 if typed else None
    yield package.top_links(
        decoder, z, 2, nodes=p.nodes, exclude=known, edge_type=edge_type
    )
    metrics = package.evaluate_links(decoder, z, graph(p.test), exclude=known)
    assert isinstance(metrics, package.LinkMetrics)
    yield metrics.ranks, metrics.mrr


@use
def ranking(p):
    yield from rankings(p, p.decoder, p.z)
    yield package.rank_links(p.decoder, p.z, p.test, side='source')
    yield package.top_links(p.decoder, (p.z, p.z[:7]), 2, candidates=p.nodes)
    yield package.evaluate_links(
        InnerProductDecoder(), p.z, p.test, neg_edge_index=p.negatives
    ).auc


@use
def callables(p):
    def inner_product(z, index):
        return (z.index_select(0, index[0]) * z[index[1]]).sum(dim=1)

    def without_z(z, index):
        return inner_product(p.z, index)

    yield from rankings(p, inner_product, p.z)
    # Here only the graph can tell the device.
    links = package.EdgeSet(p.test.to(p.device), N)
    yield package.rank_links(without_z, None, links)
    for wrapper in (
        package.PathDecoder(p.edges, N, without_z, heuristic='adamic_adar'),
        package.HistoryDecoder(
            p.arcs,
            N,
            without_z,
            time=p.time,
            directed=True,
            heuristic='last_contact',
        ),
    ):
        yield wrapper.to(p.device)(None, p.test)
        yield from rankings(p, wrapper, None)


@use
def a_sparse_term_of_the_users(p):
    class Ring(package.FactorDecoder):
        has_sparse_term = True

        def compute_factors(self, z):
            return package.Factors(z)

        def sparse_logits(self, edge_index):
            return ((edge_index[0] + 1) % N == edge_index[1]).float()

        def sparse_rows(self, nodes, transpose):
            ptr = torch.arange(len(nodes) + 1, device=nodes.device)
            column = (nodes + (-1 if transpose else 1)) % N
            return package.SparseRows(
                ptr, column, torch.ones_like(column).float()
            )

    yield Ring()(p.z, p.arcs)
    yield from rankings(p, Ring(), p.z)


@use
def relations(p):
    for form in 'diagonal', 'complex':
        decoder = package.RelationalDecoder(2, F, form=form, cone=True)
        decoder = perturb(decoder).to(p.device)
        args = p.z, p.arcs
        edge_type = types_of(p.arcs)
        yield p.with_gradients(decoder(*args, edge_type), decoder)
        yield decoder.relation(1)(*args)
    yield package.softmax_loss(decoder, *args, edge_type=edge_type)
    loss = package.sampled_loss(decoder, *args, edge_type=edge_type)
    assert loss.device == p.z.device
    yield from rankings(p, decoder, p.z, typed=True)


def reloaded(decoder):
    other = copy.deepcopy(decoder)
    other.load_state_dict(decoder.state_dict())
    return other


@use
def paths(p):
    decoder = package.PathDecoder(p.edges, N, p.decoder)
    yield p.with_gradients(decoder(p.z, p.test))
    yield decoder.forward_all(p.z)
    yield from rankings(p, decoder, p.z)
    yield package.decode_edges(decoder, p.z, num_edges=4)
    yield reloaded(decoder.calibrate(p.z, p.val))(p.z, p.test)
    yield decoder.set_graph(p.edges % 9)(p.z, p.test)
    alone = package.PathDecoder(p.edges, N, heuristic='adamic_adar')
    yield package.top_links(alone.to(p.device), None, 2)


@use
def history(p):
    decoder = package.HistoryDecoder(
        p.arcs, N, p.decoder, time=p.time, edge_weight=p.time + 1.0,
        directed=True,
    )  # fmt: skip
    later = p.time[:4] + 30
    yield p.with_gradients(decoder(p.z, p.test, time=later))
    yield package.evaluate_links(decoder, p.z, p.test, time=later).ranks
    yield package.top_links(decoder, p.z, 2)
    yield reloaded(decoder.calibrate(p.z, p.val, time=later))(p.z, p.test)
    yield decoder.set_graph(p.val, time=later, edge_weight=later)(p.z, p.test)


@use
def rules(p):
    inner = package.RelationalDecoder(2, F).to(p.device)
    decoder = package.RuleDecoder(p.arcs, N, inner, edge_type=types_of(p.arcs))
    args = p.z, p.test, types_of(p.test)
    yield p.with_gradients(decoder(*args), decoder)
    yield from rankings(p, decoder, p.z, typed=True)
    yield reloaded(decoder.calibrate(p.z, p.val, types_of(p.val)))(*args)
    yield [rule.support for rule in decoder.rules(0)]
    decoder.set_graph(p.val, edge_type=types_of(p.val), recount=True)
    yield decoder(*args)


@use
def the_spectrum(p):
    # The result is where the graph is.
    graph = p.edges.to(p.device)
    decoder, z = package.spectral_embedding(graph, 6, val_edge_index=p.val)
    yield decoder(z, p.test)
    yield from rankings(p, decoder, z)


@use
def the_manuals_upgrade_of_kge_fb15k_237(p):
    model = DistMult(N, 2, F).to(p.device)
    train, val, test = (
        Data(edge_index=x, edge_type=types_of(x), num_nodes=N).to(p.device)
        for x in (p.arcs, p.val, p.test)
    )
    decoder = package.RuleDecoder(
        train,
        decoder=lambda z, pairs, types: model(pairs[0], types, pairs[1]),
    )
    decoder.calibrate(None, val.edge_index, val.edge_type)
    known = [train, val]
    yield package.evaluate_links(decoder, None, test, exclude=known).ranks
    yield decoder(None, test.edge_index, test.edge_type)


@use
def containers(p):
    matrix = torch.zeros(N, N, device=p.graph_device)
    matrix[p.edges[0], p.edges[1]] = 1
    data = Data(edge_index=p.edges, num_nodes=N)
    edges = package.EdgeSet(p.edges, N, directed=False)
    for graph in (
        data, edges, edges.split(0.2)[0], matrix.to_sparse(),
        matrix.to_sparse_csr(), EdgeIndex(p.edges, sparse_size=(N, N)),
    ):  # fmt: skip
        yield package.squared_loss(p.decoder, p.z, graph)
    yield edges.to_frame().values.tolist()
    hetero = HeteroData(user={'num_nodes': N}, item={'num_nodes': N})
    hetero['user', 'likes', 'item'].edge_index = p.arcs
    yield package.squared_loss(p.decoder, (p.z, -p.z), hetero['likes'])
    test = RandomLinkSplit(is_undirected=True)(data.cpu())[2]
    yield package.evaluate_links(p.decoder, p.z, test.to(p.graph_device)).auc


def served(predictor, p, **relation):
    """Calls every method that answers."""
    graph = package.EdgeSet(
        p.test, N, edge_type=types_of(p.test) if relation else None
    )
    yield predictor.top_links(
        p.nodes,
        2,
        candidates=p.time[:9],
        exclude=graph,
        edge_type=p.nodes % 2 if relation else None,
    )
    yield predictor.suggest(0, 2, **relation)
    yield predictor.suggest_all(2, **relation)['logit'].tolist()
    yield predictor.score(graph)
    yield predictor.evaluate(graph).mrr
    explanation = predictor.explain(0, 1, **relation)
    assert isinstance(explanation, package.Explanation)
    yield explanation.logit
    options = {'exclude': [3], 'unknown': 'new', **relation}
    yield predictor.suggest(999, 2, **options)
    pairs = predictor.suggest_all(2, candidates=graph, **options)
    yield pairs['logit'].tolist()
    if relation:
        yield predictor.suggest_relations(0, 1)
    yield predictor.add(graph).score(graph)
    yield predictor.remove(graph, targets=[4]).score(graph)
    yield predictor.top_links(p.nodes, 1, edge_type=relation.get('relation'))


@use
def a_predictor_of_a_trained_model(p):
    decoder = package.PathDecoder(
        p.edges, N, p.decoder, heuristic='adamic_adar'
    )
    yield from served(package.LinkPredictor(decoder, p.z), p)
    yield package.LinkPredictor(p.decoder, p.z, p.edges).top_links(None, 2)


def check_equal(actual, expected):
    if isinstance(expected, (tuple, list)):
        for pair in zip(actual, expected, strict=True):
            check_equal(*pair)
    elif isinstance(expected, torch.Tensor):
        assert actual.is_cuda
        torch.testing.assert_close(
            actual.cpu(), expected, rtol=1e-3, atol=1e-3
        )
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-3)
    else:
        assert actual == expected


@functools.cache
def on_the_cpu(function):
    return list(function(Problem('cpu', 'cpu')))


def check_use(function, graph_device):
    found = list(function(Problem('cuda', graph_device)))
    check_equal(found, on_the_cpu(function))


@needs_triton
@pytest.mark.slow
@pytest.mark.parametrize('function', USES)
def test_uses_on_triton(function):
    check_use(function, 'cuda')


@pytest.mark.parametrize(
    'graph_device', ['cuda', 'cpu'], ids='graph on {}'.format
)
@pytest.mark.parametrize('function', USES)
def test_uses_on_plain_torch(function, graph_device, twins):
    check_use(function, graph_device)


@pytest.mark.parametrize('name', CASES)
def test_decoders(name, twins):
    def answers(device):
        torch.manual_seed(0)
        decoder = make(name, device=device)
        z, index = inputs(device, edges=20)
        loss = package.all_pairs_loss(decoder, z.requires_grad_(), index)
        (loss + decoder(z, index).sum()).backward()
        grads = [x.grad for x in (z, *decoder.parameters())]
        return decoder.forward_all(z), package.top_links(decoder, z, 2), grads

    check_equal(answers('cuda'), answers('cpu'))


@pytest.mark.slow
@pytest.mark.parametrize('kind', ['plain', 'features', 'timed', 'typed'])
def test_fit_links(kind, twins, tmp_path):
    p = Problem('cuda', 'cuda')
    # Enough links that the fit has something to learn.
    more = (torch.rand(60, 60) < 0.4).triu(1).nonzero().T.cuda() + N
    arcs = torch.cat([p.arcs, more], dim=1)
    graph = package.EdgeSet(
        arcs,
        N + 60,
        directed=kind == 'typed',
        time=arcs.sum(dim=0) if kind == 'timed' else None,
        edge_type=types_of(arcs) if kind == 'typed' else None,
    )
    x = torch.randn(N + 60, 3).cuda() if kind == 'features' else None
    predictor = package.fit_links(graph, x, time_limit=3)
    predictor.save(tmp_path / 'predictor.pt')
    relation = {'relation': 1} if kind == 'typed' else {}

    def answers(device):
        loaded = package.LinkPredictor.load(tmp_path / 'predictor.pt', device)
        return list(served(loaded, Problem(device, device), **relation))

    expected = answers('cpu')
    check_equal(answers('cuda'), expected)
    check_equal(list(served(predictor, p, **relation)), expected)


@pytest.mark.parametrize('is_large', [False, True])
def test_embed(is_large, twins, tmp_path, monkeypatch):
    if is_large:
        monkeypatch.setattr('pyg_cutoff_decoders.embedding.large.LARGE', 1)
    edges = graphs.chain_of_cycles([3, 4, 5, 4]).edge_index.cuda()
    package.embed(edges, channels=6).save(tmp_path / 'embedding.pt')
    found = package.GraphEmbedding.load(tmp_path / 'embedding.pt', 'cuda')
    assert found.exact and found.z.is_cuda
    assert package.reconstruction_report(found.decoder, found.z, edges).exact
    assert package.embed(edges, start=found, time_limit=1).z.is_cuda


@pytest.mark.parametrize('model', [GAE, VGAE])
def test_models_and_transforms(model, twins):
    data = transforms.AddNodePositions(4)(graphs.grid([2, 3]).cuda())
    assert data.x.is_cuda
    options = {'variational': model is VGAE}
    for encoder, decoder in [
        (models.GCNEncoder(4, 4, 4, **options), package.CutoffDecoder(4)),
        (models.ResidualEncoder(4, 4, **options), package.CutoffDecoder(4)),
        (
            models.ComplexGCNEncoder(4, 4, 4, normalize=True, **options),
            package.ComplexInnerProductDecoder(),
        ),
        (
            models.MultiPivotEncoder(4, 4, 4, **options),
            package.MultiPivotDecoder(4),
        ),
    ]:
        autoencoder = model(encoder, decoder).cuda()
        result = models.train_reconstruction(autoencoder, data, steps=2)
        assert isinstance(result, models.TrainingResult)
        assert result.report.per_node.is_cuda


def test_bounds():
    def answers(device):
        for graph in (
            graphs.star(4),
            graphs.low_rank_graphs(2, 8, 0.0, 1.0, 2)[0],
        ):
            data = Data(torch.ones(graph.num_nodes, 1), graph.edge_index)
            data = data.to(device)
            assert isinstance(bounds.lower_bound(data), bounds.LowerBound)
            yield bounds.lower_bound(data).channels
            yield bounds.star_bound(data).channels
            yield bounds.independent_set_bound(data).channels
            yield bounds.inseparable_pairs(data)

    check_equal(list(answers('cuda')), list(answers('cpu')))


def test_plots(twins):
    pyplot = pytest.importorskip('matplotlib.pyplot')
    p = Problem('cuda', 'cuda')
    pos = p.z[:, :2]
    plots.plot_graph(p.edges, pos=pos)
    plots.plot_reconstruction(p.decoder, p.z, p.edges, pos=pos)
    plots.plot_regions(package.CutoffDecoder(2).cuda(), pos, resolution=5)
    predictor = package.LinkPredictor(p.decoder, p.z, p.edges)
    plots.plot_explanation(predictor.explain(0, 1))
    assert len(pyplot.get_fignums()) >= 2
    pyplot.close('all')


def test_no_public_name_is_left_out():
    # These take sizes and return CPU tensors, so no device can reach them.
    deviceless = {'grid_embedding', 'star_embedding'}
    deviceless.add('from_pickle')  # It returns an empty object.
    source = inspect.getsource(inspect.getmodule(use))
    for module in package, bounds, graphs, models, transforms:
        prefix = module.__name__.partition('.')[2] or 'package'
        used = set(re.findall(rf'\b{prefix}\.(\w+)', source))
        for name in set(module.__all__) - deviceless - used:
            assert inspect.ismodule(getattr(module, name)), name
    for name, method in inspect.getmembers(package.LinkPredictor, callable):
        if name[0] != '_' and 'meta private' not in method.__doc__:
            assert f'.{name}(' in source, name


@needs_triton
def test_the_one_line_takes_the_triton_route():
    from gpu_builds import recording

    p = Problem('cuda', 'cuda')
    model = GAE(GCN(F, 8, 2), decoder=package.CutoffDecoder(8)).to('cuda')
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    with recording() as launches:
        z = model.encode(p.z.detach(), p.edges)
        model.recon_loss(z, p.edges).backward()
    optimizer.step()
    kernels = [launch[0].rpartition(':')[2] for launch in launches]
    # The edges and the negatives, forward and backward.
    assert kernels.count('_score') == kernels.count('_scatter') == 2
    assert all(x.grad.is_cuda and x.grad.any() for x in model.parameters())
    assert 0 <= model.test(z, p.test, p.negatives)[0] <= 1


MIXES = {
    'an operand': lambda x, i: x + torch.ones(3),
    'a number on the card': lambda x, i: torch.ones(3) * x.sum(),
    'in place': lambda x, i: torch.zeros(()).add_(x.sum()),
    'a stack of numbers': lambda x, i: torch.stack([x[0], torch.ones(())]),
    'index_select': lambda x, i: x.index_select(0, i.cpu()),
    'indexing the CPU': lambda x, i: x.cpu()[i],
    'assigning by index': lambda x, i: x.__setitem__(i, torch.ones(3)),
    'a generator': lambda x, i: x.normal_(generator=torch.Generator()),
    'a generator of the card': lambda x, i: torch.rand(
        3, generator=torch.Generator('cuda')
    ),
    'numpy': lambda x, i: x[1:].numpy(),
    'an integer product': lambda x, i: i[None] @ i[:, None],
    'a sparse matrix': lambda x, i: x[None].to_sparse() @ torch.ones(3, 1),
}


@pytest.mark.parametrize('mix', MIXES)
def test_a_mix_of_devices_fails(mix):
    x = torch.ones(3, device='cuda')
    index = torch.arange(3).cuda()
    with pytest.raises(
        (RuntimeError, TypeError), match='(?i)device|cuda|Long'
    ):
        MIXES[mix](x, index)


def test_what_cuda_allows_runs():
    x = torch.arange(3.0, device='cuda')
    x[:2] = torch.ones(2)
    out = x[torch.tensor([2, 0])] * torch.tensor(3.0)
    assert out.is_cuda and out.device == torch.device('cuda', 0)
    assert out.cpu().numpy().tolist() == [6, 3]


def test_a_mix_planted_in_a_decoder_fails(twins):
    class Planted(package.FactorDecoder):
        def compute_factors(self, z):
            return package.Factors(z * torch.ones(F))

    p = Problem('cuda', 'cuda')
    package.top_links(Planted(), p.z.cpu(), 1)
    with pytest.raises(RuntimeError, match='same device'):
        package.top_links(Planted(), p.z, 1)


@needs_triton
@pytest.mark.parametrize('kernel', ['_score', '_scatter'])
def test_a_mix_planted_in_a_triton_launch_fails(kernel, monkeypatch):
    edge = backend._module('triton', 'edge')
    launch = edge.launch

    def planted(function, grid, *args, **options):
        if function is getattr(edge, kernel):
            args = args[0], *(x.cpu() if x is p.arcs else x for x in args[1:])
        launch(function, grid, *args, **options)

    monkeypatch.setattr(edge, 'launch', planted)
    p = Problem('cuda', 'cuda')
    p.arcs = p.arcs.contiguous()
    with pytest.raises(RuntimeWarning, match='cannot be accessed from Triton'):
        p.decoder(p.z, p.arcs).sum().backward()
