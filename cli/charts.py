from slowloop.pipeline.charts import Curve, save_learning_curves

__all__ = ["Curve", "save_learning_curves"]  # They were released under this path.
