"""Random sums of products, written as numpy functions, for the rules of algebra."""
