"""The engine process. No other code imports llama_cpp."""
