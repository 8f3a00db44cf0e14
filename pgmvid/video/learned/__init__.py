"""The stages that training fits. They hold plain arrays, and predict with NumPy alone."""
