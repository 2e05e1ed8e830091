"""The detector registry. A detector's package is imported only when a study names it."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from shared.errors import InputError, suggestion

if TYPE_CHECKING:
    from shared.detectors.interface import Detector
    from shared.study.settings import DetectorSettings, Study

# Each package has `settings.Settings`, which must not import torch, and `detector.Detector`.
REGISTRY = {
    "siamese": "shared.detectors.siamese",
    "df-fraudnet": "shared.detectors.df_fraudnet",
    "sfg-2dcnn": "shared.detectors.sfg_2dcnn",
    "mf-gan": "shared.detectors.mf_gan",
    "video-fusion": "shared.detectors.video_fusion",
}


def detector_settings(name: str | None) -> "type[DetectorSettings]":
    name = name or next(iter(REGISTRY))
    if not isinstance(name, str) or name not in REGISTRY:
        raise InputError(f"There is no detector {name!r}. {suggestion(str(name), REGISTRY)}")
    return import_module(f"{REGISTRY[name]}.settings").Settings


def reader_of(study: "Study") -> ModuleType:
    """The module that opens this detector's data. It has the public functions of `shared.tables.reader`."""
    return import_module(study.detector.reader)


def build_detector(study: "Study") -> "Detector":
    return import_module(f"{REGISTRY[study.detector.name]}.detector").Detector(study)
