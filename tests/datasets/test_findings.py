import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropweights.datasets.examples import finding_matrix, read_examples
from dropweights.errors import InputError

NAMES = ("Effusion", "Mass", "Pleural Thickening")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings")
    for number in range(8):
        (folder / f"{number}.png").touch()

    def matrix(*lines):
        (folder / "manifest.csv").write_text("\n".join(lines))
        return finding_matrix(read_examples(folder, task="multi-label"), NAMES, True).tolist()

    return matrix


@given(st.lists(st.tuples(*[st.integers(0, 1)] * 3), max_size=7))
def test_the_three_layouts_say_the_same(read, truth):
    truth = [[1, 0, 0], *map(list, truth)]
    named = [
        [it for it, on in zip(NAMES, row, strict=True) if on] or ["No Finding"] for row in truth
    ]
    joined = [f"{n}.png,{' | '.join(names)}" for n, names in enumerate(named)]
    long = [f"{n}.png;{name.upper()}" for n, names in enumerate(named) for name in names]
    wide = [f"{n}.png,{n + 30},{','.join(map(str, row))}" for n, row in enumerate(truth)]
    assert read("path,label", *joined) == truth
    assert read("Path;Label", *long) == truth
    assert read(f"path,age,{','.join(NAMES)}", *wide) == truth


def test_blank_and_uncertain_cells_and_missing_columns_are_not_known(read):
    rows = "0.png,1.0,,", "1.png,-1.0,0.0,", "2.png,,,1.0"
    assert read("path,Effusion,Mass,No Finding", *rows) == [[1, -1, -1], [-1, 0, -1], [0, 0, -1]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["path,label", "0.png,Mass", "1.png,"], "line 3 has no label"),
        (["path,label", "0.png,Mass", "0.png,No Finding"], "both 'No Finding' and a finding"),
        (["path,label", "0.png,Efusion|Mass"], "'Efusion' may be a typo of 'Effusion'"),
        (
            ["path,Mass", "0.png,1", "1.png,0", "2.png,2"],
            "line 4: 'Mass' looks like a column of labels",
        ),
        (["path,label", "0.png,Hernia; mass"], "join them with"),
        (["path;label", "0.png;Hernia, Edema", "1.png;Edema"], "join them with"),
        (["path,Mass", "0.png,1", "0.png,0"], "one file with different labels"),
        (["path,sex", "0.png,1", "1.png,0"], "has no labels"),
    ],
)
def test_doubtful_labels_are_refused(read, lines, message):
    with pytest.raises(InputError, match=message):
        read(*lines)


@pytest.mark.parametrize("header", ["label,present", "finding,label", "Finding,Target"])
def test_a_row_that_says_absent_is_not_a_finding(read, header):
    rows = "0.png,Effusion,1", "0.png,Mass,0", "1.png,Effusion,-1", "1.png,mass,1"
    assert read(f"path,{header}", *rows) == [[1, 0, -1], [-1, 1, -1]]
    with pytest.raises(InputError, match=r"line 6: an earlier row .* another answer for 'Mass'"):
        read(f"path,{header}", *rows, "0.png,Mass,1")


def test_answers_under_an_unknown_heading_are_not_guessed(read):
    rows = "0.png,Effusion,1", "0.png,Mass,0", "1.png,Effusion,0", "1.png,Mass,1"
    with pytest.raises(InputError, match="lists every finding for every image"):
        read("path,label,seen", *rows)
    assert read("path,label,occluded", *rows[:3]) == [[1, 1, 0], [1, 0, 0]]


def test_a_common_finding_with_other_punctuation_does_not_count_as_absent(read):
    with pytest.raises(InputError, match="may be a typo of 'Pleural Thickening'"):
        read("path,label", *(f"{n}.png,Pleural_Thickening" for n in range(5)))


@pytest.mark.parametrize(
    ("table", "truth"),
    [
        ("path,label\n0.png,fluid|Nodule\n1.png,normal", [[1, 1], [0, 0]]),
        ("path,Fluid,Nodule,Mass\n0.png,1,0,1\n1.png,0,0,", [[1, 1], [0, -1]]),
    ],
)
def test_a_description_renames_and_merges_findings(tmp_path, table, truth):
    for name, text in {"0.png": "", "1.png": "", "manifest.csv": table}.items():
        (tmp_path / name).write_text(text)
    names = 'labels = {Fluid = "Effusion", Nodule = "Mass", Normal = "No Finding"}'
    (tmp_path / "data.toml").write_text(names)
    examples = read_examples(tmp_path / "data.toml", task="multi-label")
    assert finding_matrix(examples, NAMES[:2]).tolist() == truth
