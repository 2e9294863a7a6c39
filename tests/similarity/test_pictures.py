import cv2
import numpy as np
import pytest

from sensiscan.channels.fingerprint import fingerprint_picture
from sensiscan.similarity import index, links
from sensiscan.similarity.borders import crop_uniform_borders
from sensiscan.similarity.frames import decode_frames
from sensiscan.similarity.keys import ORIENTATION_COUNT, orient_grids
from tests.support.footage import ALTERATIONS, draw_texture, film_scene


def find_groups(images):
    """Return the indices of the images in each group."""
    prints = [fingerprint_picture(image, *image.shape[::-1]) for image in images]
    table = index.KeyTable((i + 1, False, each.keys) for i, each in enumerate(prints))
    sets, groups = links.DisjointSets(), {}
    for link in links.iter_picture_links(table, lambda i: decode_frames(prints[i - 1].frames)):
        sets.join_sets(link.first_id, link.second_id)
    for i in range(len(images)):
        groups.setdefault(sets.find_root(i + 1), []).append(i)
    return [group for group in groups.values() if len(group) > 1]


@pytest.mark.parametrize("name", ALTERATIONS)
def test_altered_copy_is_grouped_and_other_pictures_are_not(name):
    images = [draw_texture(seed) for seed in range(20)]
    assert find_groups([*images, ALTERATIONS[name](images[3])]) == [[3, 20]]


@pytest.mark.parametrize("orientation", range(ORIENTATION_COUNT))
def test_every_orientation_is_grouped(orientation):
    images = [draw_texture(seed) for seed in range(8)]
    turned = [np.ascontiguousarray(orient_grids(image, orientation)) for image in images]
    assert find_groups(images + turned) == [[i, i + 8] for i in range(8)]


def test_blank_pictures_and_moments_of_a_fixed_camera_are_not_grouped():
    blanks = [np.full((90, 120), level, np.uint8) for level in (0, 0, 1, 255)]
    assert find_groups(blanks + film_scene(1, background=5)[::20]) == []


def test_inverted_index_finds_the_copies(monkeypatch):
    monkeypatch.setattr(index, "_MAX_EXHAUSTIVE_KEYS", 0)
    images = [draw_texture(seed, 72, 72) for seed in range(1200)]
    copies = [np.ascontiguousarray(image[:, ::-1]) for image in images[:50]]
    assert find_groups(images + copies) == [[i, i + 1200] for i in range(50)]


@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("widths", [(17, 17, 0, 0), (5, 31, 13, 2)])
def test_uniform_border_is_cropped_to_the_pixel(level, widths):
    image = draw_texture(1, 480, 270)
    framed = cv2.copyMakeBorder(image, *widths, cv2.BORDER_CONSTANT, value=level)
    decoded = cv2.imdecode(cv2.imencode(".jpg", framed, [cv2.IMWRITE_JPEG_QUALITY, 85])[1], 0)
    assert np.array_equal(crop_uniform_borders(framed), image)
    assert crop_uniform_borders(decoded).shape == image.shape
    assert find_groups([image, decoded]) == [[0, 1]]


def test_person_at_the_side_of_a_fixed_camera_is_no_logo():
    images = [cv2.circle(draw_texture(5), (180, top), 7, 0, -1) for top in (52, 76)]
    assert find_groups(images) == []
