"""Operations that move elements by a rule that their values do not affect."""
