"""All that is counted from a graph, and the decoders that add it to another.

Each kind of evidence has a folder, with its layout of the graph, its kernels,
its columns and its reasons. What stands beside the folders serves all kinds.
"""
