"""The stages in a row: `optimize` and its halves, and what they give."""
