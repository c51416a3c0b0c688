"""Times programs beside their peers."""
