"""From a machine and a file to settings, memory and speed. Values in, values out."""
