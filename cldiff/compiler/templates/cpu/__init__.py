"""The templates for processors, and their tuning."""
