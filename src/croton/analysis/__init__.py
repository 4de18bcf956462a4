"""What is known of a node, for the passes to read."""
