"""The reports: terminal, classic, HTML and trace. Each takes a list of profiles."""
