"""Figures as people read them."""


def quantity(value: float | None, unit: str) -> str:
    """A figure to three digits, with a metric prefix."""
    if value is None:
        return "dynamic"
    if not unit:
        return f"{value:,.6g}" if value < 1e6 else f"{value:.3g}"
    for scale, prefix in [
        (1e12, "T"),
        (1e9, "G"),
        (1e6, "M"),
        (1e3, "k"),
        (1, ""),
        (1e-3, "m"),
        (1e-6, "u"),
        (1e-9, "n"),
    ]:
        if value >= scale * 0.9995:
            return f"{value / scale:.3g} {prefix}{unit}"
    return f"0 {unit}"
