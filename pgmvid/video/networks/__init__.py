"""Logits and detections from pretrained networks on Hugging Face. Only `hub` needs PyTorch."""

DEFAULT_SEGMENTER = "openmmlab/upernet-convnext-tiny"
DEFAULT_DETECTOR = "facebook/detr-resnet-50"
