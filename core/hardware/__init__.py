"""What a computer has, and how much of it is in use."""
