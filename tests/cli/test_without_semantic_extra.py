"""Simulates an installation without the `semantic` extra by blocking its imports."""

import subprocess
import sys

import pytest

import sensiscan
from tests.support.scanning import make_clip

_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["torch", "safetensors", "sentencepiece", "huggingface_hub"]))
from sensiscan.cli import main
main()
"""


def run_without_extra(*arguments):
    command = [sys.executable, "-c", _SCRIPT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("option", [("--find", "a dog"), ("--model", "violence-semantic")])
def test_missing_extra_error_explains_the_installation(harness, option):
    result = run_without_extra("scan", harness.drive, "--case", harness.case, *option)
    assert result.returncode == 1
    assert ".[semantic]" in result.stderr
    assert "sensiscan models pull" in result.stderr
    assert not harness.case.exists()


def test_default_scan_uses_only_models_that_need_no_download(harness):
    assert "violence-semantic" in run_without_extra("models").stdout
    harness.write_file("a.mp4", make_clip(True))
    assert run_without_extra("scan", harness.drive, "--case", harness.case).returncode == 0
    with sensiscan.open_case(harness.case) as case:
        assert [model.info.name for model in case.models] == ["nudity", "violence"]
