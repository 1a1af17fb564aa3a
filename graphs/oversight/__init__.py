"""Components shared by the protocols in which a judge decides between two positions."""
