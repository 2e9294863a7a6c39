"""The accelerators of a scan. None is used unless it is requested."""

from collections.abc import Sequence
from dataclasses import dataclass

from sensiscan.errors import SensiscanError, UsageError


@dataclass(frozen=True, slots=True)
class Hardware:
    hwaccel: str | None = None
    """FFmpeg's name for a kind of decoding device."""
    device: str = "cpu"
    """The device on which neural networks run."""

    def __post_init__(self) -> None:
        if self.device not in ("cpu", "cuda"):
            raise UsageError(f"--device must be cpu or cuda, not {self.device!r}")


NO_HARDWARE = Hardware()


def configure_devices(hardware: Hardware, models: Sequence[str]) -> dict[str, str]:
    """Select the devices of this process, test them, and return a description of them."""
    from sensiscan.inference import runtime
    from sensiscan.media import hardware_decoder

    hardware_decoder.select_device(hardware.hwaccel)
    runtime.set_device("cpu")
    description = {"decoding": hardware.hwaccel or "software"}
    if hardware.device != "cpu":
        description |= _move_networks(hardware.device, models)
    return description


def _move_networks(device: str, models: Sequence[str]) -> dict[str, str]:
    import numpy as np

    from sensiscan.channels.semantic import INPUT_SIZE, SemanticSettings
    from sensiscan.inference import runtime
    from sensiscan.models.frame.detector import FrameChannelSettings
    from sensiscan.models.loader import load_model

    # Loaded on the CPU, so that a device error is not attributed to a model.
    channels = [channel for model in models for channel in load_model(model).detector.channels]
    runtime.set_device(device)
    description = {}
    try:
        # An incomplete cuDNN, or a GPU that the build does not support, fails only on inference.
        for channel in channels:
            if isinstance(channel, FrameChannelSettings):
                width, height = channel.scorer.network.get_input_size(640, 360)
                channel.scorer.score_frames([np.zeros((height, width, 3), np.uint8)])
                description["frame_models"] = f"{device} float32"
            elif isinstance(channel, SemanticSettings):
                channel.load_encoder().embed_images(
                    [np.zeros((INPUT_SIZE, INPUT_SIZE, 3), np.uint8)]
                )
                description["semantic"] = channel.load_encoder().engine
    except Exception as error:  # The libraries' exceptions have no other base in common.
        runtime.set_device("cpu")
        cause = " ".join(str(error).split())
        raise SensiscanError(f"--device {device} is not available: {cause}") from error
    if not description:
        raise UsageError(
            "--device applies to frame models and semantic models, and this scan has neither"
        )
    return description
