"""Each verdict in plain words."""

HEADLINES = {
    "mixed_line": "Different inks within one line of writing",
    "multiple_inks": "Different inks, but only between lines or blocks",
    "not_differentiated": "No difference in ink was found",
    "insufficient_ink": "Not judged: too little handwriting",
    "unsuitable_image": "Not judged: the image cannot show a difference in ink",
    "error": "Not judged: the file could not be processed",
}

MEANINGS = {
    "mixed_line": "This is the pattern that an addition leaves. A pen that ran out, or two people filling in one "
    "form, leaves it too.",
    "multiple_inks": "This is usual where a signature, a date or a note was written with another pen.",
    "not_differentiated": "Many pens look alike to a scanner or camera, so this does not show that only one was used.",
}

LIMITS = (
    "Ink cannot show which words came first, who wrote them, or why. Writing pressure, patterned paper, stamps and "
    "print that touches a stroke can all make one ink look like two. This is a screening result: have an examiner "
    "inspect the original before acting on it."
)
