"""Rules whose two sides are numpy functions."""
