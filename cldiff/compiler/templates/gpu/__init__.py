"""The templates for GPUs, and their tuning."""
