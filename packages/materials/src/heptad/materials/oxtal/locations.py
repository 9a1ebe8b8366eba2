"""Where models are kept."""

from pathlib import Path

KIND = "OXtal model"
SHIPPED = Path(__file__).parent.parent / "shipped/cod"
