import pytest

from sensiscan.channels.semantic import SemanticSettings
from sensiscan.errors import SensiscanError
from sensiscan.models.text import build_text_locations
from sensiscan.scan.hardware import Hardware, configure_devices

pytestmark = pytest.mark.semantic
torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("cuda_version", "message"), [(None, "was built without CUDA"), ("13.0", "finds no NVIDIA GPU")]
)
def test_missing_gpu_error_names_the_cause(tiny_weights, monkeypatch, cuda_version, message):
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SensiscanError, match=f"--device cuda is not available: PyTorch.*{message}"):
        configure_devices(Hardware(device="cuda"), list(build_text_locations(["a red circle"], [])))


def test_gpu_is_not_used_by_default(tiny_weights, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert SemanticSettings().load_encoder().engine.startswith("cpu")
