"""One adapter per way of asking about GPUs. They run in a child process: see reader.py."""
