"""Runs neural networks. No other package imports ONNX Runtime or PyTorch."""
