import io
import json
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image
from toys import write_lines

from lexax.data import UserError, read_captioned
from lexax.data.io.images import MAX_PIXELS, as_bytes, decode

# Dark on the left and light on the right, so that a turn shows.
GREY = np.repeat(np.repeat(np.uint8([[60, 255]]), 32, 0), 16, 1)


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def turned():
    (exif := Image.Exif())[0x0112] = 6
    return saved(Image.fromarray(GREY).rotate(90), "JPEG", exif=exif, quality=100)


def transparent():
    return Image.fromarray(np.dstack([np.full((32, 32, 3), 60, np.uint8), np.uint8(255 * (GREY == 60))]))


PHOTOS = {
    "grey": lambda: saved(Image.fromarray(GREY), "JPEG", quality=100),
    "cmyk": lambda: saved(Image.fromarray(GREY).convert("CMYK"), "JPEG", quality=100),
    "16 bits": lambda: saved(Image.fromarray(GREY.astype(np.uint16) * 257)),
    "transparent": lambda: saved(transparent()),
    "palette": lambda: saved(transparent(), "GIF"),
    "turned": turned,
    "turned, in Pillow": lambda: Image.open(io.BytesIO(turned())),
    "array": lambda: GREY,
}


@pytest.mark.parametrize("kind", PHOTOS)
def test_a_photo_looks_as_a_viewer_shows_it(kind):
    np.testing.assert_allclose(decode(as_bytes(PHOTOS[kind]()), 32).astype(int), np.dstack([GREY] * 3), atol=3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_image_past_the_limit_is_refused_from_its_header():
    with pytest.raises(UserError, match=f"limit of {MAX_PIXELS:,} pixels"):
        decode(b"P5 9000 9000 255\n", 32)


def photo(shade):
    return saved(Image.new("L", (8, 8), shade))


ROWS = [("a b.png", 'A "dog", running .'), ("a b.png", "NA"), ("é.png", "A cat")]
COCO = {
    "images": [{"id": 7, "file_name": "a b.png"}, {"id": 3, "file_name": "é.png"}],
    "annotations": [{"image_id": 7 if name[0] == "a" else 3, "caption": text} for name, text in ROWS],
}
FILES = {
    "tokens.txt": [f"{name}#{number}\t{text}" for number, (name, text) in enumerate(ROWS)],
    "captions.txt": ["\ufeffImage,Caption\r", 'a b.png,"A ""dog"", running ."\r', "a b.png,NA\r", "", "é.png,A cat\r"],
    "results.csv": ["image_name| comment_number| comment", *(f"{name}| 0| {text}" for name, text in ROWS)],
    "coco.json": json.dumps(COCO, indent=1).split("\n"),
    "lines.jsonl": [
        json.dumps({"file_name": "C:\\photos\\a b.png", "captions": [ROWS[0][1], "NA"]}),
        json.dumps({"file_name": "e\u0301.png", "captions": "A cat"}),
    ],
}


@pytest.mark.parametrize(("name", "kind"), [*zip(FILES, ["tar", "zip", "", "", ""], strict=True)])
def test_caption_files_and_collections(name, kind, tmp_path, messages):
    (folder := tmp_path / "photos" / "inner").mkdir(parents=True)
    for shade, file in enumerate(["a b.png", "é.png"]):
        (folder / file).write_bytes(photo(shade))
    images = tmp_path / f"photos.{kind}".rstrip(".")
    if kind:
        with tarfile.open(images, "w") if kind == "tar" else zipfile.ZipFile(images, "w") as archive:
            for file in folder.iterdir():
                (archive.add if kind == "tar" else archive.write)(file, f"inner/{file.name}")
    found = read_captioned([write_lines(tmp_path / name, FILES[name]), images])
    assert list(found.captions) == [text for _, text in ROWS]
    assert [found.store[index] for index in found.image] == [photo(0), photo(0), photo(1)]
    assert "WARNING" not in messages.text


def test_what_is_left_out_is_counted_and_named(tmp_path, messages):
    (folder := tmp_path / "photos").mkdir()
    noisy = saved(Image.effect_noise((64, 64), 50), "JPEG")
    for name, content in {
        "good.png": photo(0),
        "cut.jpg": noisy[:900],
        "empty.jpg": b"",
        "spare.png": photo(1),
    }.items():
        (folder / name).write_bytes(content)
    lines = [f"{name}#0\tA dog" for name in ("good.png", "cut.jpg", "empty.jpg", "gone.jpg", "gone.jpg")]
    assert list(read_captioned([write_lines(tmp_path / "captions", [*lines, "good.png#1\t"]), folder]).captions) == [
        "A dog"
    ]
    for expected in (
        "2 captions have no image, and are left out: gone.jpg",
        "1 images have no caption, and are left out: spare.png",
        "2 images cannot be read, and are left out: cut.jpg (damaged",
        "empty.jpg (not a JPEG",
        "1 captions are blank",
    ):
        assert expected in messages.text


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path):
    for shade, name in enumerate(["cats", "dogs"]):
        (tmp_path / "all" / name).mkdir(parents=True)
        (tmp_path / "all" / name / "1.png").write_bytes(photo(shade))
    found = read_captioned([write_lines(tmp_path / "a.csv", ["image,text", "dogs/1.png,A dog"]), tmp_path / "all"])
    assert found.store[found.image[0]] == photo(1)
    with pytest.raises(UserError, match=r"2 different images are named 1\.png"):
        read_captioned([write_lines(tmp_path / "b.csv", ["image,text", "1.png,A dog"]), tmp_path / "all"])
    with pytest.raises(UserError, match="none of the images"):
        read_captioned([write_lines(tmp_path / "c.csv", ["image,text", "2.png,A dog"]), tmp_path / "all"])
    with pytest.raises(UserError, match="CAPTIONS IMAGES"):
        read_captioned([tmp_path / "all", tmp_path / "a.csv"])
