import shutil
from functools import partial

import numpy as np
import pytest

from sensiscan import pull_weights
from sensiscan.channels.semantic import (
    INPUT_SIZE,
    SemanticSettings,
)
from sensiscan.cli.app import run_cli
from sensiscan.errors import ModelError, UsageError
from sensiscan.inference.tokenizer import tokenize_text
from sensiscan.inference.weights import PINNED_SHA256, VOCABULARY_FILENAME, WEIGHTS_FILENAME

pytestmark = pytest.mark.semantic


def test_encoders_match_the_reference_implementation(tiny_weights, tiny_checkpoint):
    import torch
    from transformers import SiglipModel

    from sensiscan.inference import siglip

    images = np.random.default_rng(0).integers(0, 256, (3, INPUT_SIZE, INPUT_SIZE, 3), np.uint8)
    token_ids = tokenize_text("a brown dog", PINNED_SHA256[VOCABULARY_FILENAME])
    with torch.no_grad():
        expected = SiglipModel.from_pretrained(tiny_checkpoint)(
            torch.tensor([token_ids]), torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1
        )
    path = tiny_checkpoint / WEIGHTS_FILENAME
    for dtype, tolerance in ((torch.float32, 1e-5), (torch.bfloat16, 3e-3)):
        actual = siglip.ImageEncoder(path, "cpu", dtype).embed_images(list(images))
        np.testing.assert_allclose(actual, expected.image_embeds, atol=tolerance)
    np.testing.assert_allclose(
        siglip.TextEncoder(path).embed_tokens(token_ids), expected.text_embeds[0], atol=1e-5
    )


def test_tokenizer_ignores_case_and_punctuation(tiny_weights):
    tokenize = partial(tokenize_text, vocabulary_sha256=PINNED_SHA256[VOCABULARY_FILENAME])
    assert tokenize(' \u201cA  Brown\tDOG!" ') == tokenize("a brown dog") != tokenize("a brown fox")
    for text in ("", "?!", "犬", "a\udcff"):
        with pytest.raises(UsageError, match="cannot tokenize"):
            tokenize(text)
    with pytest.raises(UsageError, match="too long"):
        tokenize("dog " * 40)


def test_pull_rejects_other_weights_and_replaces_corrupt_ones(
    uninstalled_weights, tiny_checkpoint, tmp_path
):
    with pytest.raises(ModelError, match="sensiscan models pull"):
        SemanticSettings().check_dependencies()
    with pytest.raises(UsageError, match=WEIGHTS_FILENAME):
        pull_weights(tmp_path)
    (tmp_path / WEIGHTS_FILENAME).write_bytes(b"other")
    with pytest.raises(ModelError, match="does not match"):
        pull_weights(tmp_path)
    assert not list((tmp_path / "weights").iterdir())

    (tmp_path / "weights" / PINNED_SHA256[WEIGHTS_FILENAME]).write_bytes(b"truncated")
    with pytest.raises(ModelError, match="corrupt"):
        SemanticSettings().check_dependencies()
    with pytest.raises(SystemExit) as exit_info:
        run_cli(["models", "pull", "--from", str(tiny_checkpoint)])
    assert exit_info.value.code == 0
    SemanticSettings().check_dependencies()


def test_pull_accepts_the_directory_of_another_installation(tiny_weights, tmp_path):
    source = shutil.move(tiny_weights, tmp_path / "usb")
    assert {path.name for path in pull_weights(source).iterdir()} == set(PINNED_SHA256.values())


def test_failed_download_names_the_offline_option(uninstalled_weights, monkeypatch):
    def fail_download(*_, **__):
        raise RuntimeError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    with pytest.raises(ModelError, match=r"no route.*--from DIRECTORY"):
        pull_weights()
