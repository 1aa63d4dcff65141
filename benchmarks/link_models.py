"""The encoders of the link-prediction benchmark.

They compute what ``GCNConv`` and ``APPNP`` do, from the same start,
with sparse products that make them several times as fast on a CPU.
"""

import torch
import torch.nn.functional as F
from torch.nn import Module, Parameter
from torch_geometric.nn.conv.gcn_conv import gcn_norm


class Constant:
    """A sparse matrix that keeps its transpose for the backward pass."""

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, matrix, dense):
            ctx.matrix = matrix
            return matrix.rows @ dense

        @staticmethod
        def backward(ctx, grad):
            return None, ctx.matrix.columns @ grad

    def __init__(self, matrix):
        self.rows = matrix.to_sparse_csr()
        self.columns = matrix.t().to_sparse_csr()

    def __matmul__(self, dense):
        return self.Product.apply(self, dense)


class Encoder(Module):
    def __init__(self, data, edge_index, width):
        super().__init__()
        n = data.num_nodes
        self.x = None if data.x is None else Constant(data.x)
        index, weight = gcn_norm(edge_index, num_nodes=n)
        self.a = Constant(torch.sparse_coo_tensor(index, weight, (n, n)))
        self.weight = Parameter(torch.empty(data.num_features or n, width))
        self.bias = Parameter(torch.zeros(width))

    def first_layer(self):
        return self.weight if self.x is None else self.x @ self.weight


class GCN(Encoder):
    def __init__(self, data, edge_index, width):
        super().__init__(data, edge_index, 2 * width)
        self.out = Parameter(torch.empty(2 * width, width))
        self.out_bias = Parameter(torch.zeros(width))
        for weight in self.weight, self.out:
            torch.nn.init.xavier_uniform_(weight)

    def forward(self):
        h = (self.a @ self.first_layer() + self.bias).relu()
        return self.a @ (h @ self.out) + self.out_bias


class NormalisedLinear(Encoder):
    """GNAE (Ahn and Kim, 2021): rows of length 1.8, then one propagation."""

    def __init__(self, data, edge_index, width):
        super().__init__(data, edge_index, width)
        bound = len(self.weight) ** -0.5
        for weight in self.parameters():
            torch.nn.init.uniform_(weight, -bound, bound)

    def forward(self):
        return self.a @ (1.8 * F.normalize(self.first_layer() + self.bias))
