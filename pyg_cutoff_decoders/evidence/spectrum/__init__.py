"""The largest eigenpairs of a graph, as an autoencoder in closed form."""
