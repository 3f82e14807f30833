"""A trained model's boxes, masks and label maps for images of any size."""

from .predictor import Predictor
from .results import Prediction

__all__ = ['Prediction', 'Predictor']
