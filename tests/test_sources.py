import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image

from inkml.io.documents import open_document
from inkml.io.sources import open_source, split_batch
from inkml.records import InputError
from inkml.settings import Settings

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (40, 56, 3), np.uint8)
RGBA = np.dstack([RGB, RNG.choice(np.uint8([0, 90, 255]), (40, 56), p=[0.2, 0.1, 0.7])])
CUBE = RNG.random((30, 70, 1)) * np.linspace(1, 2, 12) + RNG.normal(0, 0.05, (30, 70, 12))


def read(source, number=0, **settings):
    return open_source(source).read(Settings(**settings), number)


def encoded(pixels, form="PNG", **options):
    Image.fromarray(pixels).save(stream := io.BytesIO(), form, **options)
    return stream


def tensor(pixels):
    return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)


FORMS = {
    "bytes": lambda pixels: encoded(pixels).getvalue(),
    "file object at its end": encoded,
    "image": Image.fromarray,
    "array": np.asarray,
    "int64": lambda pixels: pixels.astype(np.int64),
    "uint16": lambda pixels: pixels * np.uint16(257),
    "float64": lambda pixels: pixels / 255,
    "floats to 255": lambda pixels: pixels.astype(np.float32),
    "tensor": tensor,
    "batch of one": lambda pixels: tensor(pixels)[None],
    "gradient": lambda pixels: (tensor(pixels) / 255).requires_grad_(),
    "half": lambda pixels: (tensor(pixels) / 255).half(),
    "bfloat16": lambda pixels: (tensor(pixels) / 255).bfloat16(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_what_the_file_gives(form, tmp_path):
    for pixels in (RGB, RGB[..., 0].copy(), RGBA)[: 2 if form == "uint16" else 3]:
        Image.fromarray(pixels).save(tmp_path / "a.png")
        page, source = read(tmp_path / "a.png"), open_source(FORMS[form](pixels))
        assert (source.path, len(source.sha256()), source.page_count(Settings())) == (None, 64, 1)
        assert not source.read_only_page(Settings()).is_cube
        np.testing.assert_array_equal(source.read(Settings()).rgb(), page.rgb())


def test_finer_floats_keep_their_precision():
    deep = RNG.integers(0, 65536, (9, 9, 3), np.uint16)
    np.testing.assert_array_equal(read(np.float32(deep / 65535)).pixels, deep)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_an_image_keeps_its_orientation_and_profile(form):
    exif = Image.Exif()
    exif[274] = 6
    stream = encoded(RGB, form, exif=exif, icc_profile=imagecodecs.cms_profile("adobergb"))
    assert read(stream).pixels.shape == (56, 40, 3)
    np.testing.assert_array_equal(read(Image.open(stream)).pixels, read(stream).pixels)


def test_bands_may_be_on_any_axis():
    for axes in ((0, 1, 2), (2, 0, 1), (0, 2, 1)):
        np.testing.assert_array_equal(read(CUBE.transpose(axes)).pixels, CUBE)
    many = np.repeat(CUBE, 9, 2)
    np.testing.assert_array_equal(read(many).pixels, many)


def test_four_channels_that_may_be_bands_name_the_setting():
    for array in (CUBE[..., :4], CUBE[..., :4].transpose(2, 0, 1), CUBE[..., :2]):
        with pytest.raises(InputError, match="kind=scan or kind=cube"):
            read(array)
        assert read(array, kind="cube").pixels.shape[:2] == (30, 70)
        assert not read(array, kind="scan").is_cube


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (b"some text", "unknown file type"),
        (7, "expected a path"),
        (io.StringIO("text"), "binary"),
        (RGB / 128 - 1, "normalising"),
        (np.full((9, 9, 3), np.nan), "NaN"),
        (np.stack([RGB, RGB]), "expected a numeric"),
    ],
)
def test_bad_sources_fail_when_read(source, cause):
    opened = open_source(source)
    with pytest.raises(InputError, match=cause):
        opened.read(Settings())


def test_batches():
    assert [page.shape for page in split_batch(torch.zeros(5, 3, 8, 9))] == [(3, 8, 9)] * 5
    assert split_batch(name for name in "ab") == ["a", "b"]
    for page in ("a.png", b"bytes", RGB, RGB[..., 0], Image.fromarray(RGB), encoded(RGB)):
        assert [each is page for each in split_batch(page)] == [True]
    with pytest.raises(InputError, match="kind"):
        split_batch(CUBE)


@pytest.mark.parametrize("form", ["TIFF", "PDF"])
def test_pages_may_be_read_from_threads_in_any_order(form, tmp_path):
    pages = [Image.new("RGB", (16, 16), (level,) * 3) for level in range(0, 240, 10)]
    pages[0].save(tmp_path / "a", form, save_all=True, append_images=pages[1:])
    document = open_document(tmp_path / "a")
    for source in (document, open_source((tmp_path / "a").read_bytes())):
        assert (source.page_count(Settings()), source.sha256()) == (24, document.sha256())
        order = RNG.permutation(72) % 24
        with ThreadPoolExecutor(4) as pool:
            found = pool.map(source.read, [Settings()] * 72, order.tolist())
        assert [page.pixels.mean() for page in found] == pytest.approx(order * 10, abs=1)
    assert pickle.loads(pickle.dumps(document)) == document
