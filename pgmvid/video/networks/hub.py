"""Pretrained segmenters and detectors, run through Transformers."""

import hashlib
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import SafetensorError

from pgmvid.errors import DataError

# Logits are averaged down to this many numbers a frame. Superpixels restore the edges.
_MOST_SCORES = 1_500_000
_LEAST_DETECTION_SCORE = 0.05
# These give a class and a mask for each of a set of queries, in place of logits.
_MASK_CLASSIFIERS = ("mask2former", "maskformer")


class Network:
    """A model and its image processor. `role` is 'segmenter' or 'detector'."""

    def __init__(self, name: str, role: str, device: str | None) -> None:
        self.name = name
        self._processor, self._model = _load(name, role)
        try:
            chosen = device or torch.accelerator.current_accelerator(check_available=True)
            self._model.to(chosen or "cpu")
        except (RuntimeError, AssertionError) as error:
            raise DataError(f"Cannot use the device '{device}': {error}") from None
        config = self._model.config
        self.labels: dict[int, str] = {
            n: str(x).strip() for n, x in sorted(config.id2label.items())
        }
        about = config.to_json_string(), self._processor.to_json_string(), self._model.device.type
        hashed = hashlib.sha256(repr([about, torch.__version__]).encode())
        for weights in self._model.state_dict().values():
            hashed.update(weights.cpu().reshape(-1).view(torch.uint8).numpy().data)
        self.fingerprint = hashed.hexdigest()
        self._lock = Lock()  # One call already uses every core.

    @torch.inference_mode()
    def segment(self, image: np.ndarray) -> np.ndarray:
        """Log probabilities over the whole image: (rows, columns, labels)."""
        outputs = self._run(image)
        if "class_queries_logits" in outputs:
            classes = outputs.class_queries_logits[0].softmax(-1)[:, :-1]  # The last is "nothing".
            masks = outputs.masks_queries_logits[0].sigmoid()
            scores = torch.einsum("qc,qhw->chw", classes, masks).clamp(min=1e-12).log()
        else:
            scores = outputs.logits[0]
        if (shrink := (_MOST_SCORES / scores.numel()) ** 0.5) < 1:
            size = [max(round(side * shrink), 1) for side in scores.shape[1:]]
            scores = torch.nn.functional.adaptive_avg_pool2d(scores.cpu(), size)
        return scores.log_softmax(0).permute(1, 2, 0).contiguous().cpu().numpy()

    @torch.inference_mode()
    def detect(self, image: np.ndarray) -> list[tuple[list[float], float, int]]:
        """Each detection's left, top, right and bottom in pixels, its score and its label."""
        (found,) = self._processor.post_process_object_detection(
            self._run(image), threshold=_LEAST_DETECTION_SCORE, target_sizes=[image.shape[:2]]
        )
        return list(
            zip(*(found[key].tolist() for key in ("boxes", "scores", "labels")), strict=True)
        )

    def _run(self, image: np.ndarray) -> Any:
        with self._lock:
            inputs = self._processor(images=Image.fromarray(image), return_tensors="pt")
            return self._model(**inputs.to(self._model.device))


def load_network(name: str, role: str, device: str | None) -> Network:
    """A process that labels many clips loads each network once, unless its folder changes."""
    files = sorted(Path(name).iterdir()) if Path(name).is_dir() else []
    return _remembered(name, role, device, tuple((f, f.stat().st_mtime_ns) for f in files))


@lru_cache(maxsize=2)
def _remembered(name: str, role: str, device: str | None, _files: object) -> Network:
    return Network(name, role, device)


def _load(name: str, role: str) -> tuple[Any, Any]:
    safely = {"trust_remote_code": False}
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # Its report on the weights is checked below.
    try:
        config = transformers.AutoConfig.from_pretrained(name, **safely)
        if role == "detector":
            kinds = transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING
        elif config.model_type in _MASK_CLASSIFIERS:
            kinds = transformers.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING
        else:
            kinds = transformers.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING
        if type(config) not in kinds:
            raise ValueError(
                f"it is a '{config.model_type}' model, which is no {role} that pgmvid can run."
            )
        model, report = kinds[type(config)].from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, **safely
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, **safely)
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        raise DataError(
            f"Cannot load the {role} '{name}': {str(error).strip()}\n"
            "Give a model's name on Hugging Face, or a folder that save_pretrained wrote."
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    # Only matrices start at random. Sound checkpoints may lack a counter or an unused norm.
    matrices = {key for key, weights in model.named_parameters() if weights.ndim > 1}
    if missing := sorted(matrices.intersection(report["missing_keys"])):
        raise DataError(
            f"The {role} '{name}' has no weights for {missing[0]} and {len(missing) - 1} more "
            f"parts, so its output would be random. Choose a model that was trained as a {role}."
        )
    processor.do_center_crop = False  # The output must cover the whole frame.
    return processor, model.eval()
