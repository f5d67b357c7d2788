"""From a graph to a plan: rewriting, fusion, kernel templates, order and buffer lifetimes."""
