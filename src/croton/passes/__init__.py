"""Graph to graph, a pass a file. `pipeline` lists them in order. Internal."""
