"""Most tests here use a tiny SigLIP with random weights, and need the `semantic` extra."""

import io

import pytest

from sensiscan import pull_weights
from sensiscan.errors import ModelError
from sensiscan.inference import weights
from sensiscan.scan import worker_tasks


@pytest.fixture(scope="session")
def semantic_extra():
    try:
        weights.require_semantic_extra()
    except ModelError:
        pytest.skip("needs the `semantic` extra")


@pytest.fixture(scope="session")
def tiny_checkpoint(semantic_extra, tmp_path_factory):
    """A directory in Hugging Face's layout, written by the reference implementation."""
    import sentencepiece
    import torch
    from transformers import SiglipConfig, SiglipModel

    directory = tmp_path_factory.mktemp("siglip")
    sizes = {"num_hidden_layers": 1, "intermediate_size": 32}
    text_config = sizes | {"vocab_size": 40, "bos_token_id": None, "eos_token_id": None}
    torch.manual_seed(0)
    model = SiglipModel(
        SiglipConfig(text_config=text_config, vision_config=sizes | {"patch_size": 32})
    )
    for name, parameter in model.named_parameters():
        # These are initialized to 0 or 1, which would hide swapped parameters.
        if "bias" in name or "norm" in name:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    vocabulary = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over the lazy dog"]),
        model_writer=vocabulary,
        model_type="char",
        minloglevel=2,
    )
    (directory / weights.VOCABULARY_FILENAME).write_bytes(vocabulary.getvalue())
    return directory


@pytest.fixture
def uninstalled_weights(tiny_checkpoint, tmp_path, monkeypatch):
    """Pin the tiny network's hashes, without installing it."""
    monkeypatch.setenv(weights.DIRECTORY_ENV_VAR, str(tmp_path / "weights"))
    monkeypatch.setattr(worker_tasks, "_loaded_models", {})
    for name in weights.PINNED_SHA256:
        monkeypatch.setitem(
            weights.PINNED_SHA256, name, weights.compute_sha256(tiny_checkpoint / name)
        )


@pytest.fixture
def tiny_weights(uninstalled_weights, tiny_checkpoint):
    return pull_weights(tiny_checkpoint)
