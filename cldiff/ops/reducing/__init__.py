"""Operations that combine or order the elements along a dimension."""
