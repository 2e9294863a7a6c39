"""Normalizes text as SigLIP's training did, and tokenizes it with SentencePiece."""

import string
import unicodedata

from sensiscan.errors import UsageError
from sensiscan.inference.weights import get_verified_path

_SEQUENCE_LENGTH = 64
_REMOVE_PUNCTUATION = str.maketrans("", "", string.punctuation)


def normalize_text(text: str) -> str:
    """Convert `text` to lower case, remove punctuation and collapse whitespace."""
    text = unicodedata.normalize("NFKC", text)
    # Category P includes the typographic quotes and dashes that word processors insert.
    text = "".join(c for c in text if not unicodedata.category(c).startswith("P"))
    return " ".join(text.lower().translate(_REMOVE_PUNCTUATION).split())


def tokenize_text(text: str, vocabulary_sha256: str) -> list[int]:
    """Return the token IDs, padded with the end-of-sequence token."""
    path = get_verified_path(vocabulary_sha256)
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(model_proto=path.read_bytes())
    words = normalize_text(text)
    # SigLIP was trained on English. Another script would match nothing, and so flag no file.
    is_latin = all(unicodedata.name(c, "").startswith("LATIN") for c in words if not c.isascii())
    token_ids: list[int] = processor.encode(words) if is_latin and words.isprintable() else []
    if not token_ids or processor.unk_id() in token_ids:
        raise UsageError(f"cannot tokenize '{text[:80]}': use English words")
    if (padding := _SEQUENCE_LENGTH - len(token_ids)) <= 0:
        raise UsageError(f"'{text[:40]}...' is too long: use at most {_SEQUENCE_LENGTH - 1} tokens")
    return token_ids + [processor.eos_id()] * padding
