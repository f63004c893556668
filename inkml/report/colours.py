"""Okabe and Ito's palette, which stays distinct under colour blindness."""

INK_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000", "#56B4E9")
UNJUDGED = "#666666"
ZONE = "#5B2A86"


def ink_colour(ink: int | None) -> str:
    return UNJUDGED if ink is None else INK_COLOURS[ink % len(INK_COLOURS)]


def rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))
