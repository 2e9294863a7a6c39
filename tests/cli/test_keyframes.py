import cv2
import numpy as np
import pytest

from sensiscan.cli.app import run_cli
from tests.support.clips import write_clip


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    """Four shots of two seconds: black, red, black, red."""
    colours = np.repeat([(0, 0, 0), (250, 0, 0)] * 2, 20, axis=0)
    frames = (np.full((48, 64, 3), colour, np.uint8) for colour in colours)
    return write_clip(tmp_path_factory.mktemp("video") / "shots.mp4", frames, 10)


def run_keyframes(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        run_cli(["keyframes", *map(str, arguments)])
    return exit_info.value.code


@pytest.mark.parametrize("method", ["optimal", "Evolution"])
def test_prints_a_time_in_each_shot_and_writes_the_sheet(tmp_path, video_path, capsys, method):
    assert (
        run_keyframes(video_path, "--count", 4, "--method", method, "--sheet", tmp_path / "s.PNG")
        == 0
    )
    assert [float(line) // 2 for line in capsys.readouterr().out.split()] == [0, 1, 2, 3]
    red_values = cv2.imread(str(tmp_path / "s.PNG"))[100, 160::320, 2]
    assert (red_values > 200).tolist() == [False, True, False, True]


def test_invalid_input_prints_one_error_line_and_overwrites_nothing(tmp_path, video_path, capsys):
    notes, existing_sheet = tmp_path / "notes.mp4", tmp_path / "old.jpg"
    notes.write_text("not a video\n")
    existing_sheet.write_text("keep me")
    for arguments, status, message in [
        ([tmp_path / "none.mp4"], 2, "no such file"),
        ([tmp_path], 2, "not a file"),
        ([notes], 1, "no frame could be decoded"),
        ([video_path, "--method", "best"], 2, "unknown selection method"),
        ([video_path, "--count", 0], 2, "between"),
        ([video_path, "--sheet", video_path], 2, ".jpg or .png"),
        ([video_path, "--sheet", existing_sheet], 2, "exists"),
        ([video_path, "--sheet", tmp_path / "no" / "s.jpg"], 1, "cannot be written"),
    ]:
        assert run_keyframes(*arguments) == status
        (line,) = capsys.readouterr().err.splitlines()
        assert message in line
    assert existing_sheet.read_text() == "keep me"
