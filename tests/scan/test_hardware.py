"""No test machine has a GPU, so one is simulated by a subclass of ONNX Runtime's session."""

import pytest

from sensiscan.cli.app import run_cli
from sensiscan.errors import SensiscanError
from sensiscan.inference import runtime
from sensiscan.media import hardware_decoder
from sensiscan.scan.hardware import NO_HARDWARE, Hardware, configure_devices
from tests.support.networks import build_colour_network, write_frame_model
from tests.support.scanning import make_clip

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


@pytest.fixture
def onnxruntime():
    # sensiscan must import it first, to keep its telemetry off.
    runtime.get_session(build_colour_network())
    import onnxruntime

    runtime._create_session.cache_clear()
    yield onnxruntime
    configure_devices(NO_HARDWARE, [])
    runtime._create_session.cache_clear()


@pytest.fixture
def gpu(onnxruntime, monkeypatch):
    class FakeGpuSession(onnxruntime.InferenceSession):
        can_load, fault, run_count = True, None, 0

        def __init__(self, weights, options, providers, **keywords):
            super().__init__(weights, options, [CPU], **keywords)
            self.on_gpu = providers[0][0] == CUDA and self.can_load

        def get_providers(self):
            return [CUDA] * self.on_gpu + [CPU]

        def run(self, *arguments):
            if self.on_gpu and self.fault:
                raise RuntimeError(self.fault)
            FakeGpuSession.run_count += self.on_gpu
            return super().run(*arguments)

    monkeypatch.setattr(onnxruntime, "InferenceSession", FakeGpuSession)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load libcudnn"))
    return FakeGpuSession


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--hwaccel abacus", 1, "--hwaccel abacus is not available: this build of PyAV can decode"),
        ("--hwaccel cuda", 1, "--hwaccel cuda is not available: "),
        ("--device cuda --model nudity", 1, "need the package onnxruntime-gpu"),
        ("--device cuda --model violence", 2, "this scan has neither"),
        ("--device gpu", 2, "--device must be cpu or cuda"),
    ],
)
def test_command_names_the_missing_accelerator(
    harness, onnxruntime, capfd, options, status, message
):
    if (
        CUDA in onnxruntime.get_available_providers()
        or hardware_decoder.probe_device("cuda") is None
    ):
        pytest.skip("needs a machine without a GPU")
    harness.write_file("a.mp4", make_clip(True))
    with pytest.raises(SystemExit) as exit_info:
        run_cli(
            ["scan", str(harness.drive), "--case", str(harness.case), "--jobs=1", *options.split()]
        )
    out, err = capfd.readouterr()
    assert (exit_info.value.code, out) == (status, "")
    assert message in " ".join(err.split())
    assert "Traceback" not in err
    assert not harness.case.exists()


def test_frame_models_use_the_gpu_only_if_requested(tmp_path, gpu, capsys):
    models = ["nudity", "violence", str(write_frame_model(tmp_path / "red"))]
    assert (configure_devices(NO_HARDWARE, models), gpu.run_count) == ({"decoding": "software"}, 0)
    description = configure_devices(Hardware(device="cuda"), models)
    assert (description["frame_models"], gpu.run_count) == ("cuda float32", 2)
    assert capsys.readouterr().out == ""
    assert CUDA in runtime.get_session(build_colour_network()).get_providers()
    configure_devices(NO_HARDWARE, models)
    assert CUDA not in runtime.get_session(build_colour_network()).get_providers()


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"can_load": False}, "could not load CUDA or cuDNN"),
        ({"fault": "CUDNN failure\n1002"}, "--device cuda is not available: CUDNN failure 1002"),
    ],
)
def test_failing_gpu_does_not_fall_back_to_the_cpu(gpu, state, message):
    for name, value in state.items():
        setattr(gpu, name, value)
    with pytest.raises(SensiscanError, match=message):
        configure_devices(Hardware(device="cuda"), ["nudity"])
    assert runtime.device == "cpu"
