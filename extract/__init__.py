"""Cost models, extractors, calibration and experiments."""
