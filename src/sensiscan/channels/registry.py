"""The channels that a model can be trained on."""

from typing import get_args

from sensiscan.channels.audio import MfccSettings, ProsodySettings
from sensiscan.channels.dense import DenseHogSettings, DenseSurfSettings, DenseTrofSettings
from sensiscan.channels.flow import FlowSettings, RegionFlowSettings
from sensiscan.channels.semantic import SemanticSettings
from sensiscan.channels.trof import RegionTrofSettings, TrofSettings

AnyDescriptorSettings = (
    TrofSettings
    | FlowSettings
    | RegionTrofSettings
    | RegionFlowSettings
    | DenseHogSettings
    | DenseSurfSettings
    | DenseTrofSettings
    | MfccSettings
    | ProsodySettings
    | SemanticSettings
)

CHANNEL_NAMES = [cls.__struct_config__.tag for cls in get_args(AnyDescriptorSettings)]
