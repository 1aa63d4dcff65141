"""The links of the nodes that are alike, by their links or their features."""
