"""The layers, one family a file. Import them from `cldiff.nn`."""
