from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from dropweights.prediction import Segmentation
from dropweights.segmentation.output_folder import OutputFolder


def save(folder, sources, first=0, frame=None):
    """Each source's mask holds its own number."""
    output = OutputFolder(folder, sources, frame)
    masks = (np.full((2, 3), first + number, np.uint8) for number in range(len(sources)))
    return [
        output.save(source, Segmentation(mask, {"epistemic": np.float32(mask)}, 0), None)
        for source, mask in zip(sources, masks, strict=True)
    ]


def names(written):
    return [files[0].name.removesuffix(".mask.png") for files in written]


STEMS = ["a", "A", "a-2", "A-2", "a-2-2", "a-3", "a.mask", "é", "e\u0301", "é" * 125, "é" * 124]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(STEMS), max_size=8))
def test_no_result_overwrites_another_on_any_file_system(stems):
    with TemporaryDirectory() as folder:
        sources = [Path(folder, str(index), f"{stem}.png") for index, stem in enumerate(stems)]
        written = save(Path(folder), sources)
        assert len({name.lower().replace("e\u0301", "é") for name in names(written)}) == len(stems)
        for number, (mask, maps) in enumerate(written):
            with Image.open(mask) as image, np.load(maps) as arrays:
                assert image.getpixel((0, 0)) == arrays["epistemic"][0, 0] == number
        assert save(Path(folder), sources) == written


def test_a_fallback_leaves_a_later_input_its_own_stem(tmp_path):
    sources = list(map(Path, ["x/a.png", "y/A.tif", "a-2.png", "1.2.840.1", "1.2.840.2"]))
    assert names(save(tmp_path, sources)) == ["a", "A-3", "a-2", "1.2.840.1", "1.2.840.2"]


def test_a_later_run_replaces_only_the_same_image_and_frame(tmp_path):
    runs = [("x/a.png", None), ("y/a.png", None), ("x/a.png", 1), ("x/a.png", None)]
    found = [names(save(tmp_path, [Path(it)], n, frame))[0] for n, (it, frame) in enumerate(runs)]
    assert found == ["a", "a-2", "a-3", "a"]
    assert np.asarray(Image.open(tmp_path / "a.mask.png")).max() == 3


def test_inputs_and_other_files_are_left_alone(tmp_path):
    ((earlier, _),) = save(tmp_path, [Path("a.png")])
    Image.new("L", (2, 2)).save(tmp_path / "b.mask.png")
    (tmp_path / "C.maps.npz").write_text("someone's")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    written = save(tmp_path, [Path("a.png"), earlier, Path("b.png"), Path("c.png")], first=9)
    assert names(written) == ["a-2", "a.mask", "b-2", "c-2"]
    assert {path: path.read_bytes() for path in before} == before
