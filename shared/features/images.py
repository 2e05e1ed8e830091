"""A vector for each picture, from the encoder that the study names. Vouchers and video frames share it."""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

from shared.errors import InputError
from shared.features.pretrained import cached, model_file, optional, pretrained, resized, version_of
from shared.study.settings import BUILT_IN, Features

_MEAN, _SPREAD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
_RESNETS = {"resnet18": ([2, 2, 2, 2], 1), "resnet34": ([3, 4, 6, 3], 1), "resnet50": ([3, 4, 6, 3], 4)}
_TIMM_NAMES = (
    (r"^conv1", "embedder.embedder.convolution"),
    (r"^bn1", "embedder.embedder.normalization"),
    (r"^layer(\d)\.", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers."),
    (r"conv(\d)", lambda found: f"layer.{int(found[1]) - 1}.convolution"),
    (r"bn(\d)", lambda found: f"layer.{int(found[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
)


def image_side(encoder: str) -> int:
    """Pictures are cut to a square of this side. A convolutional encoder takes any, and a small one is quicker."""
    return 64 if encoder == BUILT_IN else 160 if re.search("resnet|convnext", encoder, re.I) else 224


@torch.inference_mode()
def image_vectors(images: np.ndarray, encoder: str) -> np.ndarray:
    """From bytes of shape (pictures, side, side, 3), in the encoder's own length."""
    pixels = (torch.from_numpy(images).permute(0, 3, 1, 2) / 255 - _MEAN) / _SPREAD
    return torch.cat(
        [(_plain if encoder == BUILT_IN else _network(encoder))(part) for part in pixels.split(16)]
    ).numpy()


def _plain(pixels: Tensor) -> Tensor:
    """Colours and edges, region by region."""
    gray = pixels.mean(dim=1, keepdim=True)
    regions = (pixels, gray.diff(dim=2).abs(), gray.diff(dim=3).abs())
    return torch.cat([functional.adaptive_avg_pool2d(each, 4).flatten(1) for each in regions], dim=1)


@cache
def _network(name: str) -> Callable[[Tensor], Tensor]:
    architecture = json.loads(model_file(name, "config.json").read_bytes()).get("architecture")
    model = _timm_resnet(name, *_RESNETS[architecture]) if architecture in _RESNETS else pretrained("AutoModel", name)

    def vectors(pixels: Tensor) -> Tensor:
        states = model(pixel_values=pixels).last_hidden_state.float()
        return states.mean(dim=(2, 3)) if states.dim() == 4 else states.mean(dim=1)

    return vectors


def _timm_resnet(name: str, depths: list[int], widening: int) -> torch.nn.Module:
    """Its weights in Transformers' own ResNet, since timm needs a torchvision that matches the build of torch."""
    transformers, weights = optional("transformers", "video"), {}
    for key, tensor in safetensors.torch.load_file(model_file(name, "model.safetensors")).items():
        for pattern, renamed in _TIMM_NAMES:
            key = re.sub(pattern, renamed, key)
        weights[key] = tensor
    sizes, kind = [widening * size for size in (64, 128, 256, 512)], "basic" if widening == 1 else "bottleneck"
    model = transformers.ResNetModel(transformers.ResNetConfig(depths=depths, hidden_sizes=sizes, layer_type=kind))
    model.load_state_dict({key: tensor for key, tensor in weights.items() if not key.startswith("fc.")})
    return model.eval().to(memory_format=torch.channels_last)


def file_key(path: str) -> str:
    """For the cache. A file that changes gets a new one."""
    status = Path(path).stat()
    return repr((path, status.st_size, status.st_mtime_ns))


def file_vectors(paths: Sequence[str], settings: Features) -> np.ndarray:
    """Shape (paths, `image-size`). An empty path has NaN throughout."""
    encoder, named = settings.image_encoder, [path for path in paths if path]
    vectors = np.full((len(paths), settings.image_size), np.nan, np.float32)

    def opened(path: str) -> np.ndarray:
        try:
            with Image.open(path) as image:
                return np.asarray(
                    ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (image_side(encoder),) * 2)
                )
        except (OSError, Image.DecompressionBombError):
            raise InputError(
                f"{path} is not a picture that can be read. Replace it, or leave its cell empty."
            ) from None

    if missing := [path for path in named if not Path(path).is_file()]:
        raise InputError(f"{missing[0]} does not exist. Paths are relative to the table's folder.")
    if named:
        keys = list(map(file_key, named))
        own = cached(
            f"picture {version_of(encoder)}",
            named,
            keys,
            lambda part: image_vectors(np.stack(list(map(opened, part))), encoder),
        )
        vectors[list(map(bool, paths))] = [resized(vector, settings.image_size) for vector in own]
    return vectors
