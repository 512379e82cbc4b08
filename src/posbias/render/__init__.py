"""From a summary to the terminal, HTML and figures."""
