"""Messages into prompts, and generated text into replies."""
