"""What can be done about a column that was left out, which depends on the reason."""

from collections.abc import Collection

EMPTY = "it is empty"
FREE_TEXT = "its text differs from row to row, as ids and remarks do"


def ways_in(reasons: Collection[str]) -> list[str]:
    """Advice for the columns that were left out for these reasons, a line each.

    As categories, texts that never recur teach nothing about a new row.
    """
    lines = []
    if FREE_TEXT in reasons:
        lines.append(
            "aezoo does not read the words in a text: to learn from sentences, first turn them "
            "into columns of numbers, such as word counts or embeddings"
        )
    if set(reasons) - {EMPTY, FREE_TEXT}:
        lines.append("fitting with --keep-column brings in a column of ids, row numbers or dates")
    return lines
