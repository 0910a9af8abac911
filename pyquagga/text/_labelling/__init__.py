"""The tagger and the classifier, which label words and texts."""
