"""Seeded, non-repeating filler text."""

import random

_WORDS = """
    a the of to and in for with on at by from after before when unless each every any this that our your
    is are was has can may must will should not only also then until within without between against
    account address agent amount approval archive balance batch billing carrier charge claim contract
    credit customer damage deadline delivery deposit discount dispute document estimate exchange fee
    form invoice item label ledger limit manager member notice number order owner package partner payment
    period plan policy price product purchase receipt record refund region renewal replacement report
    request return review schedule service shipment statement stock subscription supplier team ticket
    transfer warehouse warranty accept apply arrange ask cancel check close collect confirm contact
    describe escalate explain extend hold include issue keep list mark measure move notify offer open
    prepare process provide reach receive reject remove reopen resolve send sign store submit track
    update verify wait annual available complete current domestic early eligible final free full
    international late local missing monthly new original overdue partial pending previous regular
    separate standard temporary unpaid urgent valid written
""".split()  # noqa: SIM905


def generate_text(token_count: int, rng: random.Random | int | str = 0) -> str:
    """Return sentences of about `token_count` tokens. `rng` is a generator or a seed."""
    rng = rng if isinstance(rng, random.Random) else random.Random(rng)
    sentences = []
    while token_count > 0:
        words = rng.choices(_WORDS, k=min(token_count, rng.randint(6, 20)))
        terminator = ".\n" if rng.random() < 0.2 else ". "
        sentences.append(" ".join(words).capitalize() + terminator)
        # Words over 8 letters, periods and newlines each add a token.
        token_count -= len(words) + sum(len(word) > 8 for word in words) + 1 + (terminator == ".\n")
    return "".join(sentences).rstrip()
