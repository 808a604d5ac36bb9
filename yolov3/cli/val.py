def val() -> None:
    pass
