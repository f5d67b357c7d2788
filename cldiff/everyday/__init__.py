"""Small names that PyTorch code touches. `cldiff.paths` puts each where PyTorch has it."""
