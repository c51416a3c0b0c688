"""The typed tensor IR and its reference interpreter."""
