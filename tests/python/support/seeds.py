"""The `--seeds` option of the tests against MySQL."""


def seed_list(text: str) -> list[int]:
    """Reads seeds and ranges of them, such as `0-11,34`."""
    ends = [part.split("-") for part in text.split(",")]
    return sorted({seed for own in ends for seed in range(int(own[0]), int(own[-1]) + 1)})
