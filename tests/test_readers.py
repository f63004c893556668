import io
import os
import struct
from collections import Counter

import h5py
import imagecodecs
import numpy as np
import pillow_heif
import pypdfium2
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy.io import savemat

from inkml.io.colour import to_srgb
from inkml.io.documents import find_documents, open_document
from inkml.io.tables import read_regions
from inkml.records import Box, InputError
from inkml.settings import Settings

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (40, 56, 3), np.uint8)
CUBE = RNG.integers(1, 60_000, (12, 20, 11)).astype(np.uint16)


def read(path, number=0, **settings):
    return open_document(path).read(Settings(**settings), number)


def write_envi(path, cube, interleave="bip", order=0, offset=0, extra=""):
    axes = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}[interleave.lower()]
    path.write_bytes(bytes(offset) + cube.transpose(axes).astype(">u2" if order else "<u2").tobytes())
    lines, samples, bands = cube.shape
    path.with_suffix(".hdr").write_text(
        f"ENVI\nSamples = {samples}\nlines = {lines}\nbands = {bands}\ndata type = 12\ninterleave = {interleave}\n"
        f"header offset = {offset}\n{'byte order = 1' * order}\n{extra}"
    )


def write_pdf(path, pages):
    document = pypdfium2.PdfDocument.new()
    for pixels in pages:
        size = [side * 72 / 300 for side in pixels.shape[1::-1]]
        page, picture = document.new_page(*size), pypdfium2.PdfImage.new(document)
        picture.set_bitmap(pypdfium2.PdfBitmap.from_pil(Image.fromarray(pixels)))
        picture.set_matrix(pypdfium2.PdfMatrix().scale(*size))
        page.insert_obj(picture)
        page.gen_content()
    document.save(path)


LOSSLESS = {
    "a.png": lambda path: Image.fromarray(RGB).save(path),
    "a.BMP": lambda path: Image.fromarray(RGB).save(path),
    "a.webp": lambda path: Image.fromarray(RGB).save(path, lossless=True),
    "alpha.png": lambda path: Image.fromarray(RGB).convert("RGBA").save(path),
    "deep.png": lambda path: path.write_bytes(imagecodecs.png_encode(RGB * np.uint16(257))),
    "deep.tif": lambda path: tifffile.imwrite(path, RGB * np.uint16(257), byteorder=">"),
    "tiled.tiff": lambda path: tifffile.imwrite(path, RGB, tile=(16, 16), compression="lzw"),
    "planar.tif": lambda path: tifffile.imwrite(
        path, RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    ),
    "cmyk.tif": lambda path: Image.fromarray(RGB).convert("CMYK").save(path),
    "srgb.png": lambda path: Image.fromarray(RGB).save(path, icc_profile=imagecodecs.cms_profile("srgb")),
    "padded.tif": lambda path: Image.fromarray(RGB).convert("RGBX").save(path),
    "broken-profile.png": lambda path: Image.fromarray(RGB).save(
        path, icc_profile=imagecodecs.cms_profile("srgb")[:150]
    ),
    "a.jp2": lambda path: Image.fromarray(RGB).save(path),
    "a.ppm": lambda path: Image.fromarray(RGB).save(path),
    "tiff-named.jpg": lambda path: Image.fromarray(RGB).save(path, "TIFF"),
    "no-suffix": lambda path: write_pdf(path, [RGB]),
    "a.npy": lambda path: np.save(path, RGB),
    "a.pdf": lambda path: write_pdf(path, [RGB]),
}


@pytest.mark.parametrize("name", LOSSLESS)
def test_the_same_pixels_in_any_lossless_container(name, tmp_path):
    LOSSLESS[name](tmp_path / name)
    page = read(tmp_path / name)
    assert not page.is_cube
    np.testing.assert_array_equal(page.rgb(), RGB)


def jpeg(pixels, **options):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=98, subsampling=0, **options)
    return stream.getvalue()


def write_old_style_jpeg(path):
    content = jpeg(SMOOTH)
    values = [56, 40, 8, 6, 6, 8, 3, 40, len(content), 1, 8, len(content)]
    tags = zip([256, 257, 258, 259, 262, 273, 277, 278, 279, 512, 513, 514], values, strict=True)
    table = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags)
    path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(content)) + content + b"\x0c\0" + table + bytes(4))


def write_height_last(path):
    content = jpeg(SMOOTH).replace(b"\x08\x00\x28\x00\x38", b"\x08\x00\x00\x00\x38")
    path.write_bytes(content[:-2] + b"\xff\xdc\x00\x04\x00\x28\xff\xd9")


def write_premultiplied(path):
    alpha = np.broadcast_to(np.linspace(0.8, 1, 56)[:, None], (40, 56, 1))
    samples = np.dstack([SMOOTH - 255 * (1 - alpha), 255 * alpha]).round().astype(np.uint8)
    tifffile.imwrite(path, samples, extrasamples=["assocalpha"])


SMOOTH = np.asarray(Image.fromarray(RGB[:2, :3] // 2 + 80).resize((56, 40), Image.Resampling.BILINEAR))
CONVERTED = {
    "ycbcr.tif": lambda path: Image.fromarray(SMOOTH).convert("YCbCr").save(path),
    "ycbcr-turned.tif": lambda path: tifffile.imwrite(
        path,
        np.rot90(Image.fromarray(SMOOTH).convert("YCbCr")),
        photometric="ycbcr",
        subsampling=(1, 1),
        bigtiff=True,
        extratags=[(274, "H", 1, 6)],
    ),
    "jpeg.tif": lambda path: tifffile.imwrite(path, SMOOTH, compression="jpeg", compressionargs={"level": 98}),
    "old-style.tif": write_old_style_jpeg,
    "lab.tif": lambda path: Image.fromarray(SMOOTH).convert("LAB").save(path),
    "twelve.tif": lambda path: tifffile.imwrite(path, np.uint16(SMOOTH * (4095 / 255)), bitspersample=12),
    "ten-of-sixteen.tif": lambda path: tifffile.imwrite(path, SMOOTH * np.uint16(4)),
    "float.tif": lambda path: tifffile.imwrite(path, np.float32(SMOOTH / 255), photometric="rgb"),
    "premultiplied.tif": write_premultiplied,
    "cmyk.jpg": lambda path: Image.fromarray(SMOOTH).convert("CMYK").save(path, quality=98),
    "padded.jfif": lambda path: path.write_bytes(jpeg(SMOOTH)[:-2] + bytes(30) + b"\xff\xd9"),
    "fed.jpg": write_height_last,
    "deep.ppm": lambda path: path.write_bytes(b"P6 56 40 4095\n" + (SMOOTH * (4095 / 255)).astype(">u2").tobytes()),
    "a.gif": lambda path: Image.fromarray(SMOOTH).save(path),
    "a.avif": lambda path: Image.fromarray(SMOOTH).save(path, quality=95, speed=10),
    "a.heic": lambda path: pillow_heif.from_pillow(Image.fromarray(SMOOTH)).save(path, quality=95),
}


@pytest.mark.parametrize("name", CONVERTED)
def test_other_colour_layouts(name, tmp_path):
    CONVERTED[name](tmp_path / name)
    assert np.abs(read(tmp_path / name).rgb() - SMOOTH.astype(float)).mean() < 1.5


def test_a_layout_that_cannot_be_converted_is_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB, photometric="itulab")
    with pytest.raises(InputError, match="ITULAB"):
        read(tmp_path / "a.tif")


def test_sixteen_bits_keep_their_low_byte(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(CUBE[..., :3].copy()))
    np.testing.assert_array_equal(read(tmp_path / "a.png").pixels, CUBE[..., :3])


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_palette_and_bitonal(suffix, tmp_path):
    for image in (Image.fromarray(RGB).quantize(16), Image.fromarray(RGB).convert("1")):
        image.save(tmp_path / f"a{suffix}")
        np.testing.assert_array_equal(read(tmp_path / f"a{suffix}").rgb(), image.convert("RGB"))


def test_transparent_pixels_are_white_paper(tmp_path):
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / "a.png")
    assert (read(tmp_path / "a.png").rgb() == 255).all()


def test_icc_profile_is_applied(tmp_path):
    from PIL import ImageCms

    profile = imagecodecs.cms_profile("adobergb")
    (tmp_path / "profile.icc").write_bytes(profile)
    Image.fromarray(RGB).save(tmp_path / "a.tif", icc_profile=profile)
    expected = ImageCms.profileToProfile(
        Image.fromarray(RGB), str(tmp_path / "profile.icc"), ImageCms.createProfile("sRGB")
    )
    assert np.abs(np.asarray(expected, int) - RGB).mean() > 5
    np.testing.assert_allclose(read(tmp_path / "a.tif").rgb(), expected, atol=2)


@pytest.mark.parametrize("levels", [1, 6, 256])
def test_a_large_page_gets_the_same_colours_from_its_table(levels, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, levels, (400, 700, 4), np.uint8) | np.uint8([0, 0, 0, 255])
    expected = to_srgb(pixels, "rgb", profile := imagecodecs.cms_profile("adobergb"))
    monkeypatch.setattr("inkml.io.colour.WORTH_A_TABLE", 0)
    np.testing.assert_array_equal(to_srgb(pixels, "rgb", profile), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
def test_pages_are_turned_upright(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB).save(path := tmp_path / f"a{suffix}", exif=exif)
    stored = Image.open(path).copy() if suffix == ".jpg" else Image.fromarray(RGB)
    stored.info["exif"] = exif.tobytes()
    np.testing.assert_array_equal(read(path).rgb(), ImageOps.exif_transpose(stored))


@given(interleave=st.sampled_from(["bsq", "Bil", "BIP"]), order=st.integers(0, 1), offset=st.sampled_from([0, 7, 128]))
def test_envi_layouts(interleave, order, offset, tmp_path_factory):
    write_envi(path := tmp_path_factory.mktemp("envi") / "a.img", CUBE, interleave, order, offset)
    np.testing.assert_array_equal(read(path).pixels, CUBE)
    assert open_document(path).sha256() == open_document(path.with_suffix(".hdr")).sha256()


def test_envi_no_data_and_micrometres(tmp_path):
    wavelengths = ", ".join(str(0.4 + 0.01 * n) for n in range(11))
    write_envi(tmp_path / "a.raw", CUBE, extra=f"data ignore value = {CUBE[0, 0, 0]}\nwavelength = {{{wavelengths}}}\n")
    page = read(tmp_path / "a.hdr")
    assert page.wavelengths[-1] == pytest.approx(500)
    assert np.isnan(page.values(slice(0, 1), [0])[0, 0, 0])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
def test_envi_headers_as_vendors_write_them(encoding, tmp_path):
    gap = np.finfo(np.float32).min
    cube = np.where(CUBE[1, 2, 3] == CUBE, gap, CUBE).astype("<f4")
    frames = [b"head" + b"".join(band.tobytes() + b"!" for band in line.T) + b"end" for line in cube]
    (tmp_path / "a.vendor").write_bytes(b"".join(frames) + b"\r\n")
    (tmp_path / "a.hdr").write_bytes(
        "ENVI\r\ndescription = {21 \xb0C,\r\nlines = 3}\r\n; bands = 2\r\nSamples = 20\r\nlines = 12\r\nbands = 11\r\n"
        "data type = 4\r\ninterleave = BIL\r\nmajor frame offsets = {4, 3}\r\nminor frame offsets = {0, 1}\r\n"
        f"No Data Value = -3.40282e+038\r\nbbl = {{0.0{', 1.0' * 10}}}\r\n"
        f"wavelength units = Wavenumber\r\nwavelength = {{{'25000, ' * 11}}}\r\n".encode(encoding)
    )
    (document,) = find_documents([tmp_path], passed_over=(passed_over := Counter()))
    page = document.read(Settings())
    expected = np.where((cube == gap) | (np.arange(11) == 0), np.nan, CUBE)
    np.testing.assert_array_equal(page.values(slice(None), list(range(11))), expected)
    assert (page.wavelengths.tolist(), passed_over) == ([400] * 11, {})
    assert [len(list(find_documents([tmp_path / pattern]))) for pattern in ("*", "*.vendor")] == [1, 1]
    assert next(find_documents([tmp_path / "*.vendor"])).files == document.files


@pytest.mark.parametrize("wrong", ["data type = 1", "samples = 19", "lines = 11", "bands = 12"])
def test_envi_data_of_the_wrong_size(wrong, tmp_path):
    write_envi(tmp_path / "a.img", CUBE, extra=wrong)
    with pytest.raises(InputError, match="header is wrong: 5,280 bytes"):
        read(tmp_path / "a.img")


SCENE = np.uint8(RGB[:10, :14, :1].repeat(4, 0).repeat(4, 1) * np.linspace(0.5, 0.9, 5) + RNG.random((40, 56, 5)))


def test_a_tiff_with_a_page_for_each_row(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", SCENE, photometric="minisblack")
    np.testing.assert_array_equal(read(tmp_path / "a.tif", kind="cube").pixels, SCENE)


def test_four_bands_tagged_as_rgba(tmp_path):
    for name in ("a.tif", "a.png"):
        Image.fromarray(SCENE[..., :4]).save(tmp_path / name)
        np.testing.assert_array_equal(read(tmp_path / name, kind="cube").pixels, SCENE[..., :4])
    assert read(tmp_path / "a.tif").is_cube


@pytest.mark.parametrize("names", [[f"{400 + 50 * n}nm" for n in range(5)], list("abcde")])
@pytest.mark.parametrize("preview", ["0.jpg", "bb.png", "thumbnail.png"])
def test_a_preview_among_bands(names, preview, tmp_path):
    for band, name in enumerate(names):
        Image.fromarray(SCENE[..., band]).save(tmp_path / f"{name}.png")
    Image.fromarray(SCENE[::2, ::2, 0] if preview == "thumbnail.png" else RGB).save(tmp_path / preview)
    Image.fromarray(RGB[:9]).save(tmp_path / "scan.jpg")
    cube, scan = find_documents([tmp_path])
    assert (cube, scan.path.name) == (open_document(tmp_path), "scan.jpg")
    np.testing.assert_array_equal(cube.read(Settings()).pixels, SCENE)


def test_cube_containers(tmp_path):
    savemat(tmp_path / "v5.mat", {"cube": CUBE, "truth": CUBE[..., 0]})
    with h5py.File(tmp_path / "v73.mat", "w", userblock_size=512) as file:
        file["cube"] = CUBE.T
    with (tmp_path / "v73.mat").open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    np.save(tmp_path / "a.npy", CUBE)
    tifffile.imwrite(tmp_path / "a.tif", CUBE, photometric="minisblack", planarconfig="contig")
    (tmp_path / "bands").mkdir()
    for band in range(11):
        Image.fromarray(CUBE[..., band]).save(tmp_path / "bands" / f"{band + 1}.png")
    for name in ("v5.mat", "v73.mat", "a.npy", "a.tif", "bands"):
        assert read(tmp_path / name).is_cube
        np.testing.assert_array_equal(read(tmp_path / name).pixels, CUBE)


def test_two_cubes_in_one_file_name_the_option(tmp_path):
    savemat(tmp_path / "a.mat", {"raw": CUBE, "other": CUBE[::-1]})
    with pytest.raises(InputError, match=r"cube\.variable"):
        read(tmp_path / "a.mat")
    np.testing.assert_array_equal(read(tmp_path / "a.mat", cube={"variable": "other"}).pixels, CUBE[::-1])


def test_pages_are_not_bands(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", CUBE.transpose(2, 0, 1), photometric="minisblack")
    write_pdf(tmp_path / "a.pdf", [RGB, RGB[::-1].copy()])
    assert open_document(tmp_path / "a.tif").page_count(Settings()) == 11
    np.testing.assert_array_equal(read(tmp_path / "a.tif", kind="cube").pixels, CUBE)
    np.testing.assert_array_equal(read(tmp_path / "a.pdf", 1).rgb(), RGB[::-1])


@pytest.mark.parametrize("turn", [0, 90, 180, 270])
@pytest.mark.parametrize("rotation", [0, 90])
def test_a_pdf_is_the_way_up_that_a_viewer_shows(turn, rotation, tmp_path):
    blocks = RGB[:4, :4].repeat(25, 0).repeat(25, 1)
    write_pdf(tmp_path / "plain.pdf", [blocks])
    document = pypdfium2.PdfDocument(tmp_path / "plain.pdf")
    page = document[0]
    next(page.get_objects()).transform(pypdfium2.PdfMatrix().translate(-12, -12).rotate(turn).translate(12, 12))
    page.set_rotation(rotation)
    page.gen_content()
    document.save(tmp_path / "a.pdf")
    shown = np.asarray(pypdfium2.PdfDocument(tmp_path / "a.pdf")[0].render(300 / 72).to_pil().convert("RGB"))
    np.testing.assert_array_equal(read(tmp_path / "a.pdf").rgb()[12::25, 12::25], shown[12::25, 12::25])


def test_thumbnails_are_not_pages(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for shape in ((60, 40), (600, 400), (200, 400), (600, 400), (48, 64)):
            tiff.write(np.zeros(shape, np.uint8), metadata=None)
    assert open_document(tmp_path / "a.tif").page_count(Settings()) == 3
    assert [len(read(tmp_path / "a.tif", number).pixels) for number in range(3)] == [600, 200, 600]


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])  # a page's directory comes before or after its pixels
def test_wherever_a_tiff_is_cut_the_loss_is_an_error(compression, tmp_path):
    first, *others = (Image.fromarray(RGB[n : n + 4, :5]) for n in range(3))
    first.save(path := tmp_path / "a.tif", compression=compression, save_all=True, append_images=others)
    content = path.read_bytes()
    for size in range(1, len(content), 5):
        path.write_bytes(content[:size])
        try:
            pages = [read(path, number).pixels for number in range(open_document(path).page_count(Settings()))]
        except InputError:
            continue
        np.testing.assert_array_equal(pages, [first, *others])


def test_pages_before_a_cut_are_read_and_those_promised_are_counted(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        for number in range(4):
            tiff.write(RGB, metadata=None, extratags=[(297, "H", 2, (number, 4))])
    path.write_bytes(path.read_bytes()[: RGB.size * 3 // 2])
    assert open_document(path).page_count(Settings()) == 4
    np.testing.assert_array_equal(read(path).pixels, RGB)
    for number in (1, 2, 3):
        with pytest.raises(InputError, match="truncated"):
            read(path, number)


def test_a_file_is_opened_once_for_all_its_pages(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", CUBE.transpose(2, 0, 1), photometric="minisblack")
    opened, open_tiff = [], tifffile.TiffFile
    monkeypatch.setattr(tifffile, "TiffFile", lambda file, **rest: opened.append(file) or open_tiff(file, **rest))
    document = open_document(tmp_path / "a.tif")
    for number in range(11):
        document.read(Settings(), number)
    assert [file.closed for file in opened] == [True]


def place(document, page, picture, x, y, dpi):
    """``picture`` is an array or a JPEG, and its lower left corner is in points."""
    item = pypdfium2.PdfImage.new(document)
    if isinstance(picture, bytes):
        item.load_jpeg(io.BytesIO(picture), inline=True)
    else:
        item.set_bitmap(pypdfium2.PdfBitmap.from_pil(Image.fromarray(picture)))
    item.set_matrix(pypdfium2.PdfMatrix().scale(*(side * 72 / dpi for side in item.get_px_size())).translate(x, y))
    page.insert_obj(item)


def read_pdf_of(pictures, path, size, crop=None):
    document = pypdfium2.PdfDocument.new()
    page = document.new_page(*size)
    for picture in pictures:
        place(document, page, *picture)
    if crop:
        page.set_cropbox(*crop)
    page.gen_content()
    document.save(path)
    return read(path).pixels


@given(dpi=st.floats(50, 700), x=st.floats(0, 300), y=st.floats(0, 300))
def test_a_scan_on_a_pdf_page_keeps_its_own_pixels(dpi, x, y, tmp_path_factory):
    path = tmp_path_factory.mktemp("pdf") / "a.pdf"
    np.testing.assert_array_equal(read_pdf_of([(RGB, x, y, dpi)], path, (595, 842)), RGB)


def test_a_pdf_page_is_what_a_viewer_shows(tmp_path):
    def shown(*pictures, crop=None):
        return read_pdf_of(pictures, tmp_path / "a.pdf", (28, 20), crop)

    np.testing.assert_array_equal(shown((RGB, 0, 0, 144), crop=(3, 10, 28, 20)), RGB[:20, 6:])
    strips = shown((RGB[:20], 0, 10, 144), (RGB[20:], 0, 0, 144))
    assert all((RGB[max(y - 1, 0) : y + 2] == strips[y]).all((1, 2)).any() for y in range(40))
    badged = shown((RGB, 0, 0, 144), (np.zeros((32, 32, 3), np.uint8), 0, 0, 576))
    assert not badged[-8:, :8].any()
    np.testing.assert_array_equal(badged[:-9], RGB[:-9])
    masked = np.dstack([RGB, np.where(RGB[..., 0] > 99, 255, 0).astype(np.uint8)])
    np.testing.assert_array_equal(shown((masked, 0, 0, 144)), np.where(masked[..., 3:], RGB, 255))


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9", bytes(9000)], ids=["cut", "closed", "zeros"])
def test_a_jpeg_that_lost_data_is_an_error_in_a_pdf_too(ending, tmp_path):
    (tmp_path / "a.jpg").write_bytes(content := jpeg(RGB)[:3000] + ending)
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="truncated"):
        read_pdf_of([(content, 0, 0, 72)], tmp_path / "a.pdf", (56, 40))


def test_a_folder_of_grey_scans_is_not_a_cube(tmp_path):
    form = RNG.integers(0, 256, (100, 100), np.uint8)
    for number in range(5):
        form[80:] = RNG.integers(0, 256, (20, 100))  # the same print, with other writing
        Image.fromarray(form).save(tmp_path / f"{number}.png")
    assert [document.form for document in find_documents([tmp_path])] == ["file"] * 5
    assert [document.form for document in find_documents([tmp_path], "cube")] == ["bands"]


def test_folders_globs_and_link_loops(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a.png", "sub/b [1].PNG", ".hidden.png"):
        Image.fromarray(RGB).save(tmp_path / name, "PNG")
    (tmp_path / "notes.txt").write_text("not a scan")

    def names(pattern):
        return sorted(document.path.name for document in find_documents([tmp_path / pattern]))

    assert names("**/*") == ["a.png", "b [1].PNG"]
    assert names("*.png") == ["a.png"]
    assert names("sub/b [1].PNG") == ["b [1].PNG"]
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert names("") == ["a.png", "b [1].PNG"]


def test_a_walk_reads_pictures_by_content_and_counts_the_rest(tmp_path, monkeypatch):
    scans = ["2019.tif/a.png", "calibration-target.png", "no-suffix", "reports/mine.png", "scan.001"]
    own = ["state.sqlite-wal", "state.sqlite", "index.html", "calibrated.jsonl", "reports/0a/a-0a0123456789.1.mask.png"]
    for name in [*scans, *own, "locked/b.png", "a.txt", "b.TXT", "README", "._a.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(jpeg(RGB) if name in scans else b"BMW P1 notes")
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda at: scandir(f"{at}/gone" if str(at).endswith("locked") else at))
    found = list(find_documents([tmp_path], skip=tmp_path, passed_over=(passed_over := Counter())))
    assert [str(each.path.relative_to(tmp_path)) for each in found if not each.problem] == scans
    assert [each.path.name for each in found if each.problem] == ["locked"]
    assert passed_over == {".txt": 2, "no suffix": 1, "hidden": 1}
    assert len(list(find_documents([tmp_path / "**/*.png"]))) == 3
    monkeypatch.setattr(os, "access", lambda at, _: "locked" not in str(at))
    assert [each.path.name for each in find_documents([tmp_path / "**/*.png"]) if each.problem] == ["locked"]
    with pytest.raises(InputError, match="empty"):
        find_documents(iter([]))


@pytest.mark.parametrize("name", [*LOSSLESS, "a.jpg", "a.mat", "a.img"])
def test_missing_empty_and_truncated_files(name, tmp_path):
    path = tmp_path / name
    with pytest.raises(InputError, match="No such file"):
        read(path)
    others = {
        "a.jpg": Image.fromarray(RGB).save,
        "a.mat": lambda path: savemat(path, {"cube": CUBE}),
        "a.img": lambda path: write_envi(path, CUBE),
    }
    (LOSSLESS | others)[name](path)
    for size, cause in ((path.stat().st_size // 2, "truncated|cannot open"), (0, "empty")):
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(InputError, match=cause) as error:
            read(path)
        assert str(error.value).startswith(str(path))
        assert "\n" not in str(error.value)


def test_limits_are_checked_in_the_header(tmp_path):
    write_envi(tmp_path / "a.img", CUBE, extra="bands = 100000\n")
    tifffile.imwrite(tmp_path / "a.tif", shape=(20_000, 20_000), dtype="u1")
    for name in ("a.img", "a.tif"):
        with pytest.raises(InputError, match="past the limit"):
            read(tmp_path / name)


def test_real_formats(real_data):
    folder = real_data / "formats"
    bil, bip, bsq = (read(folder / f"envi-gdal/envi_rgbsmall_{name}.img").pixels for name in ("bil", "bip", "bsq"))
    assert bil.shape == (49, 50, 3)
    assert (bil == bip).all()
    assert (bil == bsq).all()
    np.testing.assert_array_equal(
        *(read(folder / f"envi-gdal/{name}.hdr").pixels for name in ("aea", "aea_compressed"))
    )
    assert read(folder / "envi-gdal/uint16_envi_bigendian.dat").pixels.max() == 255
    assert read(folder / "envi-plantcv/corn-kernel-hyperspectral.raw").pixels.shape == (31, 43, 580)
    for name in ("deflate", "lzw_planar", "tiled_multi", "multi_size"):
        np.testing.assert_array_equal(
            read(folder / f"tiff/shapes_{name}.tif").rgb(),
            Image.open(folder / f"tiff/shapes_{name}.tif").convert("RGB"),
        )
    for header in (folder / "envi-headers-only").iterdir():
        with pytest.raises(InputError, match="data file is missing"):
            read(header)
    assert [document.form for document in find_documents([real_data / "mstex/z35"])] == ["bands"]


@pytest.mark.parametrize(
    "text",
    [
        "image,x0,y0,x1,y1\na b.png,1,2,30,40\n",
        "\ufeffImage;X0;Y0;X1;Y1;note\r\na b.png;1,0;2;30;40;x\r\n;;;;;\r\n",
        "Boxes for March\n\ny1\tx1\ty0\tx0\timage\n\n40\t30\t2\t1.0\ta b.png",
        "image,x0,y0,x1,y1\na b.png,1.000e+00,2.000e+00,3.000e+01,4.0E+01",
        'sep=,\nimage, x0, y0, x1, y1,\n"a b.png", 1, 2, 30, 40 ,\n',
    ],
)
def test_tables_as_people_save_them(text, tmp_path):
    (tmp_path / "boxes.csv").write_bytes(text.encode())
    assert read_regions(tmp_path / "boxes.csv") == {tmp_path / "a b.png": {1: [Box(1, 2, 30, 40)]}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,x0,y0,x1\na.png,1,2,3", "no header"),
        ("image,x0,y0,x1,y1\n", "no rows"),
        ("image;x0;y0;x1;y1\na.png;1.000;2;3;4", "line 2: x0 is '1.000'"),
        ("image,x0,y0,x1,y1\na.png,1,2,1.84E+03,4", "line 2: x1 is .* in full"),
        ("image,x0,y0,x1,y1\na.png,1,2,3", "line 2: y1"),
        ("image,x0,y0,x1,y1\na.png,1,200,2,3,4", "line 2: has 6 cells"),
    ],
)
def test_unclear_tables_name_the_cause(text, cause, tmp_path):
    (tmp_path / "boxes.csv").write_text(text)
    with pytest.raises(InputError, match=f"boxes.csv.*{cause}"):
        read_regions(tmp_path / "boxes.csv")
