import h5py
import imagecodecs
import numpy as np
import pypdfium2
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy.io import savemat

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
    "a.npy": lambda path: np.save(path, RGB),
    "a.pdf": lambda path: write_pdf(path, [RGB]),
}


@pytest.mark.parametrize("name", LOSSLESS)
def test_the_same_pixels_in_any_lossless_container(name, tmp_path):
    LOSSLESS[name](tmp_path / name)
    page = read(tmp_path / name)
    assert not page.is_cube
    np.testing.assert_array_equal(page.rgb(), RGB)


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
