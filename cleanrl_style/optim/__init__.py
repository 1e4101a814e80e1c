"""What moves weights: optimizers and target networks."""

from cleanrl_style.optim.adam import Adam, RAdam
from cleanrl_style.optim.settings import configure, scale_learning_rates
from cleanrl_style.optim.target import Target

__all__ = ["Adam", "RAdam", "Target", "configure", "scale_learning_rates"]
