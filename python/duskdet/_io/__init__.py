"""Files, text, the terminal and other processes."""
