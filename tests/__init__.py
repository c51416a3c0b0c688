"""A folder for each package, `end_to_end` for the whole product, and the generators they share."""
