"""The rules that the paths of a typed graph follow."""
