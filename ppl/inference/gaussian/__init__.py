"""Inference by Gaussian algebra: exact for (conditional) linear-Gaussian programs, and Kalman filters."""

from ppl.inference.gaussian.engine import Kalman, infer_gaussian

__all__ = ["Kalman", "infer_gaussian"]
