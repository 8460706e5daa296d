import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Barrier

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dropweights.segmentation.output_folder import OutputFolder


def save(folder, sources, endings=(".mask.png", ".maps.npz"), stamp="", wait=lambda: None):
    """Each file holds its source's path."""
    output = OutputFolder(folder, sources)

    def writers(source):
        return dict.fromkeys(endings, lambda file: (wait(), file.write(bytes(source))))

    return [output.save(it, f"{it}{stamp}", {"decision": "refer"}, writers(it)) for it in sources]


def assert_own(written, sources):
    for files, source in zip(written, sources, strict=True):
        answer = json.loads(files["answer"].read_bytes())
        assert (answer["file"], answer["decision"]) == (str(source), "refer")
        assert answer["outputs"] == {kind: path.name for kind, path in files.items()}
        assert {files[kind].read_bytes() for kind in files.keys() - {"answer"}} == {bytes(source)}


def names(written):
    return [files["mask"].name.removesuffix(".mask.png") for files in written]


STEMS = ["a", "A", "a-2", "A-2", "a-2-2", "a-3", "a.mask", "é", "e\u0301", "é" * 125, "é" * 124]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(STEMS), max_size=8))
def test_no_result_overwrites_another_on_any_file_system(stems):
    with TemporaryDirectory() as folder:
        sources = [Path(folder, str(index), f"{stem}.png") for index, stem in enumerate(stems)]
        written = save(Path(folder), sources)
        assert len({name.lower().replace("e\u0301", "é") for name in names(written)}) == len(stems)
        assert_own(written, sources)
        assert save(Path(folder), sources) == written


def test_a_fallback_leaves_a_later_input_its_own_stem(tmp_path):
    sources = list(map(Path, ["x/a.png", "y/A.tif", "a-2.png", "1.2.840.1", "1.2.840.2"]))
    assert names(save(tmp_path, sources)) == ["a", "A-3", "a-2", "1.2.840.1", "1.2.840.2"]


def test_a_later_run_replaces_only_results_with_its_stamp(tmp_path):
    runs = [("x/a.png", ""), ("y/a.png", ""), ("x/a.png", "another image"), ("x/a.png", "")]
    found = [names(save(tmp_path, [Path(it)], stamp=stamp))[0] for it, stamp in runs]
    assert found == ["a", "a-2", "a-3", "a"]


def test_concurrent_runs_on_the_same_names_keep_every_result(tmp_path):
    runs = [[Path(run, f"{number}.png") for number in range(20)] for run in "xyz"]
    in_step = Barrier(len(runs), timeout=60).wait
    with ThreadPoolExecutor(len(runs)) as pool:
        written = list(pool.map(lambda sources: save(tmp_path, sources, wait=in_step), runs))
    for files, sources in zip(written, runs, strict=True):
        assert_own(files, sources)
    assert len(list(tmp_path.iterdir())) == 3 * 20 * 3


def test_other_endings_are_written_and_replaced_too(tmp_path):
    sources = [Path("a.nii")]
    assert_own(save(tmp_path, sources, [".mask.nii.gz", ".seg.dcm"]), sources)
    save(tmp_path, sources, [".mask.nii.gz"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.answer.json", "a.mask.nii.gz"]


def test_a_failed_write_leaves_the_earlier_results_whole(tmp_path):
    sources, steps = [Path("a.png")], iter([1])
    written = save(tmp_path, sources)
    with pytest.raises(StopIteration):
        save(tmp_path, sources, wait=lambda: next(steps))
    assert_own(written, sources)
    assert len(list(tmp_path.iterdir())) == 3


def test_an_interrupt_between_two_files_leaves_neither_alone(tmp_path, monkeypatch):
    rename = Path.rename

    def interrupted(path, target):
        monkeypatch.undo()
        rename(path, target)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save(tmp_path, [Path("a.png")])
    found = sorted(path.name for path in tmp_path.iterdir())
    assert found == ["a.answer.json", "a.maps.npz", "a.mask.png"]


def test_inputs_and_other_files_are_left_alone(tmp_path):
    earlier = save(tmp_path, [Path("a.png")])[0]["mask"]
    for name in ("b.mask.png", "C.maps.npz", "d.answer.json"):
        (tmp_path / name).write_text("[1]")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    written = save(tmp_path, [Path("a.png"), earlier, *(Path(f"{it}.png") for it in "bcd")])
    assert names(written) == ["a-2", "a.mask", "b-2", "c-2", "d-2"]
    assert {path: path.read_bytes() for path in before} == before
