"""Evolve a `torch.optim.Optimizer` that is given parameters and gradients, and nothing else."""
