from pathlib import Path

from sensiscan.reasons import ReasonCode, join_reasons


def test_manual_lists_every_reason_code():
    manual = (Path(__file__).parents[1] / "docs" / "case.md").read_text()
    assert [code for code in ReasonCode if f"`{code}`" not in manual] == []


def test_joined_reasons_keep_their_order_and_each_code_once():
    first, second = ReasonCode.TRUNCATED.describe("a"), ReasonCode.ENCRYPTED.describe("b")
    joined = join_reasons(first, None, second, first)
    assert joined.codes == (ReasonCode.TRUNCATED, ReasonCode.ENCRYPTED)
    assert joined.message == "a; b; a"
    assert join_reasons(None) is None
