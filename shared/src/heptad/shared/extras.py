"""How to install what is missing. No Heptad package is on PyPI, so a bare name would not do."""


def install_command(package: str, extra: str = "") -> str:
    """Return the commands that install a domain such as "sciml", or one of its extras."""
    suffix = f"[{extra}]" if extra else ""
    return (
        f"in a Heptad checkout, run: pip install ./shared './packages/{package}{suffix}' "
        f"(or, with a release's wheels in FOLDER: pip install --find-links FOLDER 'heptad-{package}{suffix}')"
    )
