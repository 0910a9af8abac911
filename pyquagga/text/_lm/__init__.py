"""The language model: its tokens, batches, scoring and sampling."""
