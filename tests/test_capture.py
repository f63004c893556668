import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import inkml
from inkml.data.simulated import Phrase
from inkml.data.synthetic.degrade import as_bytes, bitonal, gain, grey, jpeg, rescale
from inkml.data.synthetic.optics import ink_set
from inkml.data.synthetic.samples import simulated_form
from inkml.io.tables import read_regions
from inkml.records import Box, CannotJudge
from inkml.scans.capture import check_capture

RNG = np.random.default_rng(0)


def coded(rgb, form, **options):
    Image.fromarray(rgb).save(stream := io.BytesIO(), form, **options)
    return np.asarray(Image.open(stream))


def enlarged(rgb, factor, interpolation):
    return cv2.resize(rescale(rgb, 1 / factor), rgb.shape[1::-1], interpolation=interpolation)


def in_layers(rgb, factor):
    """Sharp outlines, filled with colours that are ``factor`` times coarser."""
    ink = np.float32(grey(rgb) < 0.7 * np.median(rgb))
    front, back = (
        cv2.blur(rgb * weights, (side, side)) / cv2.blur(weights, (side, side)).clip(1e-4)
        for weights, side in ((ink, factor), (1 - ink, 3))
    )
    return as_bytes(front * ink + back * (1 - ink))


def imprinted(rgb, box):
    return cv2.putText(rgb.copy(), "PAID", (box.x0, box.y1), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (0, 0, 220), 3)


SPOILT = {
    "tint": ("grey", lambda rgb, _: jpeg(gain(grey(rgb), (0.95, 1, 0.97)), 88)),
    "noise": ("grey", lambda rgb, _: jpeg(grey(rgb) + RNG.normal(0, 4, rgb.shape), 92)),
    "sepia": ("grey", lambda rgb, _: np.asarray(ImageOps.colorize(Image.fromarray(rgb[..., 1]), "#201008", "#fff8e8"))),
    "imprint": ("grey", lambda rgb, boxes: imprinted(grey(rgb), boxes[0])),
    "bitonal": ("bitonal", lambda rgb, _: bitonal(rgb)),
    "jpeg": ("compression", lambda rgb, _: jpeg(rgb, 25)),
    "jpeg, cropped and saved well": ("compression", lambda rgb, _: jpeg(jpeg(rgb, 12)[3:, 5:], 95)),
    "webp": ("compression", lambda rgb, _: coded(rgb, "WEBP", quality=10, method=0)),
    "enlarged": ("enlarged", lambda rgb, _: enlarged(rgb, 3.5, cv2.INTER_LINEAR)),
    "flat layers": ("flat colour", lambda rgb, _: in_layers(rgb, 301)),
    "coarse layers": ("flat colour", lambda rgb, _: in_layers(rgb, 9)),
}


@pytest.fixture(scope="module")
def simulated():
    lines = [[Phrase(text, ink_set(3)[1])] for text in ("the corner book shop", "four hundred and ten only")]
    rgb, words = simulated_form(lines, ["Pay to", "The sum of"])
    return rgb, [word.box for word in words]


@pytest.fixture(scope="module")
def cheques(real_data):
    """One in blue and one in black, cut to the fields."""
    regions = read_regions(real_data / "idrbt/words.csv")
    paths = [(real_data / f"idrbt/images/Cheque{number}.jpg").resolve() for number in ("083658", "083654")]
    return [(np.asarray(Image.open(path))[:640], regions[path][1]) for path in paths]


@pytest.mark.parametrize("pages", ["simulated", "cheques"])
@pytest.mark.parametrize("name", SPOILT)
def test_spoilt_captures_are_refused_with_the_cause(name, pages, request):
    cause, spoil = SPOILT[name]
    found = request.getfixturevalue(pages)
    for rgb, boxes in found if pages == "cheques" else [found]:
        with pytest.raises(CannotJudge, match=cause):
            check_capture(spoil(rgb, boxes), boxes)


def test_ordinary_captures_pass_and_noise_grows_with_compression(simulated):
    rgb, boxes = simulated
    noise = [check_capture(each, boxes) for each in (rgb, jpeg(rgb, 90), jpeg(rgb, 70))]
    assert 0 == noise[0] < noise[1] < noise[2] < 0.005
    scaled = [(rescale(rgb, by), [Box(*np.int32(by * np.array(box))) for box in boxes]) for by in (2 / 3, 2)]
    coarse, fine = (check_capture(jpeg(page, 75), own) for page, own in scaled)
    assert fine < coarse


@pytest.mark.parametrize("name", ["collections/kalapa/060.jpg", "collections/cinnamon/0032.jpg"])
def test_real_black_ink_on_plain_paper_is_not_grey(name, real_data):
    assert inkml.scan(real_data / name).score is not None


def test_scans_and_comparisons_are_guarded_whatever_the_container(simulated):
    rgb, boxes = simulated
    spoilt = jpeg(rgb, 15)
    Image.fromarray(spoilt).save(stream := io.BytesIO(), "PNG", compress_level=1)
    assert "compression" in inkml.scan(stream).reason
    assert "compression" in inkml.compare((spoilt, boxes[1]), (spoilt, boxes[2])).reason
    assert "grey" in inkml.compare(rgb, gain(grey(rgb), (1, 0.98, 0.95))).reason
