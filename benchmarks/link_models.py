"""The encoder of the link-prediction benchmark.

It computes what two layers of ``GCNConv`` do, from the same start,
with sparse products that make it several times as fast on a CPU.
"""

import torch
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


class GCN(Module):
    def __init__(self, data, width):
        super().__init__()
        n = data.num_nodes
        self.x = None if data.x is None else Constant(data.x)
        index, weight = gcn_norm(data.edge_index, num_nodes=n)
        self.a = Constant(torch.sparse_coo_tensor(index, weight, (n, n)))
        self.weight = Parameter(torch.empty(data.num_features or n, 2 * width))
        self.bias = Parameter(torch.zeros(2 * width))
        self.out = Parameter(torch.empty(2 * width, width))
        self.out_bias = Parameter(torch.zeros(width))
        for weight in self.weight, self.out:
            torch.nn.init.xavier_uniform_(weight)

    def forward(self):
        h = self.weight if self.x is None else self.x @ self.weight
        h = (self.a @ h + self.bias).relu()
        return self.a @ (h @ self.out) + self.out_bias
