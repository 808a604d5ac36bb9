def tune() -> None:
    pass
