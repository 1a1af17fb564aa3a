"""The web console: a playground, transcripts, labels and the review queue."""
