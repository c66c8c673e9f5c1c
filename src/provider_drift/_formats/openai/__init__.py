"""OpenAI's chat, Responses, completions and embeddings formats, with other providers' extensions."""
