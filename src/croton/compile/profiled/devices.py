def device_names() -> list[str]:
    return []
