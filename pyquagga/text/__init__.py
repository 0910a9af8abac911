"""Text files, vocabularies and the ready-made language model behind the command line. All private."""
