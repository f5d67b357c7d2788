"""One kernel that runs any routine, with the bits that its own kernel would give."""
