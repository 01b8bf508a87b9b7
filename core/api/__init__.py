"""OpenAI's and Anthropic's HTTP APIs, served from the loaded model."""
