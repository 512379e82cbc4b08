"""Position bias from the architecture alone. Nothing here needs torch.

The public functions are the closed forms of *Lost in the Middle at Birth* (arXiv 2603.10123).
"""

from posbias.theory.closed_forms import continuous_density, continuous_profile, discrete_profile, fit_alpha

__all__ = ["continuous_density", "continuous_profile", "discrete_profile", "fit_alpha"]
