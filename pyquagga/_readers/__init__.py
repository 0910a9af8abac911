"""Reading users' files as they were saved: text, tagged sentences, labelled rows and word vectors."""
