"""`Network.generate`: greedy decoding, beam search and sampling."""
