"""What ``fit_links`` tries on typed links: rules, ComplEx, and their mix."""

import math
from time import monotonic

import torch
from torch import Tensor

from ..decoders.relational import RelationalDecoder
from ..decoders.replica import snapshot
from ..decoders.rules import RuleDecoder
from ..edges.edge_set import EdgeSet
from ..edges.keys import encode
from ..functional.softmax import softmax_loss
from ..kernels.rules import look_up
from ..terms.rules.triples import size_of
from .encoder import by_side
from .model import Model
from .selection import SMALL, Trial

#: The width of ComplEx, the weight of its N3 penalty, and Adagrad's rate.
WIDTH, PENALTY, LR = 200, 0.05, 0.1
#: After this many epochs without a gain, the rate drops or training ends.
PATIENCE = 2


def contend(trial: Trial) -> None:
    """Offers the rules, and then ComplEx and the mix if time is left."""
    graph, held, least = trial.graph, trial.held, min(2.0, trial.left())
    trial.show('Counting rules')
    # The kernels compile here, so that they take none of the fit's time.
    RuleDecoder(graph.select(slice(2)), max_length=1)
    rules = RuleDecoder.fitted_within(
        max(least, trial.left() / 2), graph, num_relations=trial.num_relations
    )
    trial.offer('rules', Model(rules))
    trial.offer('popular', _popular(graph), 'shown')
    # A few links can neither refit the head nor train a vector for each node.
    if len(graph) < 0.9 * SMALL or trial.left() < trial.pace:
        return

    def calibrated(model: Model, seconds: float) -> Model:
        decoder = snapshot(rules).to(trial.device)
        decoder.decoder, decoder.seconds = model.decoder, seconds
        decoder.calibrate(model.z, held)
        del decoder.seconds
        # The rules alone can score a node that has no embedding.
        decoder.scale = max(decoder.scale, 1e-3)
        return model._replace(decoder=decoder)

    trial.show('Calibrating the rules')
    start = monotonic()
    trial.offer('rules', calibrated(Model(None), trial.left() / 2))
    spent = monotonic() - start
    if (best := train_complex(trial, reserve=2 * spent)) is not None:
        trial.offer('complex', best, 'baseline')
        trial.show('Mixing ComplEx with the rules')
        trial.offer('complex + rules', calibrated(best, trial.left() / 2))


def _popular(graph: EdgeSet) -> Model:
    """Scores a triple by how often its relation has its destination."""
    graph, m = graph.without_dislikes(False, typed=True), graph.shape[1]
    assert graph.edge_type is not None
    ends = encode(graph.edge_type, graph.edge_index[1], m)
    keys, counts = ends.unique(return_counts=True)

    def score(z: None, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        return look_up(keys, counts, encode(edge_type, edge_index[1], m))

    return Model(score)


def _cubes(vectors: Tensor, ids: Tensor) -> Tensor:
    """Returns the sum of the cubed moduli of the rows ``ids``."""
    ids, uses = ids.unique(return_counts=True)
    real, imaginary = vectors.index_select(0, ids).square().chunk(2, dim=1)
    squares = real + imaginary
    return ((squares * (squares + 1e-20).sqrt()).sum(dim=1) * uses).sum()


def _batches(graph: EdgeSet, rng: torch.Generator) -> list[tuple[str, Tensor]]:
    """Returns an epoch, as the end to predict and the triples of each step.
    The triples of one query share a row of logits, so they stay together."""
    found, types = [], graph.edge_type
    assert types is not None
    for end, side in enumerate(['destination', 'source']):
        keys = encode(types, graph.edge_index[end], graph.shape[end])
        queries, query = keys.unique(return_inverse=True)
        size = min(500, max(100, len(queries) // 20))
        order = torch.randperm(len(queries), generator=rng, device='cpu')
        batch = order[query] // size
        parts = batch.argsort().split(batch.bincount().tolist())
        found += [(side, part) for part in parts]
    order = torch.randperm(len(found), generator=rng, device='cpu')
    return [found[k] for k in order.tolist()]


def train_complex(trial: Trial, reserve: float) -> Model | None:
    """Trains ComplEx as Lacroix, Usunier and Obozinski (2018) do, under a
    softmax over all nodes, until it stops gaining or only ``reserve`` seconds
    are left. Returns the best epoch, if there was time for one."""
    graph, device = trial.graph.without_dislikes(False, True), trial.device
    assert graph.edge_type is not None
    if trial.left() < 2 * reserve:
        return None
    with torch.random.fork_rng([]):
        decoder = RelationalDecoder(trial.num_relations, WIDTH, form='complex')
    table = torch.empty(
        size_of(graph), WIDTH, dtype=torch.float32, device='cpu'
    )
    for vectors in table, decoder.float().cpu().rel_emb.data:
        vectors.normal_(std=1e-3, generator=trial.rng)
    table, decoder = table.to(device).requires_grad_(), decoder.to(device)
    optimizer = torch.optim.Adagrad([table, decoder.rel_emb], lr=LR)
    shift = len(table) - graph.shape[1]

    best, merit, epoch, last_gain, drops = None, -math.inf, 0, 0, 0
    while drops < 2 and trial.left() > reserve:
        epoch += 1
        trial.show(f'Training ComplEx, epoch {epoch}')
        batches, start = _batches(graph, trial.rng), monotonic()
        for step, (side, part) in enumerate(batches):
            index = graph.edge_index[:, part].to(device)
            types = graph.edge_type[part].to(device)
            z = by_side(table, graph)
            loss = softmax_loss(
                decoder, z, index, edge_type=types, filtered=False, side=side
            )
            penalty = _cubes(table, torch.cat([index[0], index[1] + shift]))
            penalty = penalty + _cubes(decoder.rel_emb, types)
            optimizer.zero_grad()
            (loss + PENALTY * penalty / len(part)).backward()
            optimizer.step()
            room = trial.left() - reserve
            if step == 1:  # The first steps may compile.
                start = monotonic()
            # Less than an epoch would add nothing to the rules.
            slow = (
                step == 11 and (monotonic() - start) * len(batches) > 10 * room
            )
            if room < 0 or slow:
                return best
        model = Model(
            snapshot(decoder), by_side(table.detach().clone(), graph)
        )
        if (found := trial.judge(model)) > merit + 1e-3:
            last_gain = epoch
        if found > merit:
            best, merit = model, found
        if epoch >= last_gain + PATIENCE:
            optimizer.param_groups[0]['lr'] *= 0.3
            last_gain, drops = epoch, drops + 1
    return best
