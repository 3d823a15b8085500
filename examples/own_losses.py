"""A loss and a model of one's own. Fit them with `--family examples/own_losses.py:HUBER`, or `:DECAY`."""

import numpy as np

import fitonce


def huber(y, eta):
    """Least squares near the fit, and absolute deviations far from it. The smooth form has a curvature everywhere."""
    root = np.sqrt(1 + (eta - y) ** 2)
    return root - 1, (eta - y) / root, root**-3


HUBER = fitonce.Loss(huber)


def decay(theta, x):
    """floor + height·exp(−rate·t), for the formula `y ~ 0 + t`, and its gradient in each row."""
    height, rate, floor = theta
    t = x[:, 0]
    fall = np.exp(-rate * t)
    return floor + height * fall, np.column_stack([fall, -height * t * fall, np.ones(len(t))])


def squares(y, f):
    return (f - y) ** 2, 2 * (f - y), 2.0


DECAY = fitonce.Nonlinear(decay, lambda columns: {"height": 1.0, "rate": 0.001, "floor": 0.0}, squares)
