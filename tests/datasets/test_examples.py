import csv
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid

from dropweights.datasets.examples import Example, class_indices, read_examples, select_split
from dropweights.datasets.table import read_table
from dropweights.errors import InputError

CLEAN = "path,label,group,split\nin/a.png,NA,007,train\nin/é.png,007,7,test\n"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def dicom(path, patient):
    dataset = Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = SecondaryCaptureImageStorage, generate_uid()
    dataset.PatientID = patient
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, implicit_vr=True, little_endian=True, enforce_file_format=True)


@pytest.fixture
def read(tmp_path):
    touch(tmp_path, "in/a.png", "in/b.png", "in/c.png", "in/é.png")

    def read(text, **options):
        (tmp_path / "manifest.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_examples(tmp_path, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.upper(),
        "\ufeff" + CLEAN,
        'Site "A; March, 2026\n\n' + CLEAN,
        unicodedata.normalize("NFD", CLEAN),
        CLEAN + CLEAN,
        'Split,note,Group,Label,Path\nTraining,"a,\nb",007,NA,./in/a.png\ntest,,7,007,in/é.png',
    ],
)
def test_untidy_manifests_read_like_the_clean_one(read, tmp_path, text):
    assert read(text) == [
        Example(tmp_path / "in/a.png", "NA", "007", "train"),
        Example(tmp_path / "in/é.png", "007", "7", "test"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        ("", "no header"),
        ("scan,kind\nin/a.png,x", "no header with the column 'path'"),
        ("path,kind\nin/a.png,x", "has no labels"),
        ("path,class,diagnosis\nin/a.png,x,y", "any could be the label"),
        ("path,label,Label\n", "more than one 'label'"),
        ("path,label\n", "no labelled images"),
        (CLEAN + "in/z.png,x,1,test", "line 4: there is no file 'in/z.png'"),
        (CLEAN + "in,x,1,test", "line 4: there is no file"),
        (CLEAN + "z" * 300 + "/a\0,x,1,test", "line 4: there is no file"),
        (CLEAN + "in/b.png, ,1,test", "line 4 has no label"),
        (CLEAN + "in/b.png,x,1", "line 4 has no split"),
        (CLEAN + "in/b.png,x,y,1,test", "line 4 has more cells"),
        (CLEAN + 'in/b.png,x,1,"test\nin/c.png,x,1,test', "line 4 is not CSV"),
        (CLEAN + "in/../in/a.png,x,007,train", "line 2 and line 4 are one file"),
    ],
)
def test_bad_manifests_name_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("slip", "meant"),
    [("tset", "test"), ("tst", "test"), ("Test.", "test"), ("testng", "test"), ("trian", "train")],
)
def test_a_mistyped_split_is_refused(read, slip, meant):
    with pytest.raises(InputError, match=f"line 4 has the split .* a typo of '{meant}'"):
        read(f"{CLEAN}in/b.png,x,1,{slip}")


@pytest.mark.parametrize(
    "name", ["shifted", "external", "eval", "test2", "test-b", "dev", "retest"]
)
def test_other_names_are_splits_of_their_own(read, name):
    assert read(f"{CLEAN}in/b.png,x,1,val\nin/c.png,x,2,{name}")[-1].split == name


def test_the_spellings_of_validation_are_one_split(read):
    examples = read(f"{CLEAN}in/b.png,x,1,val\nin/c.png,x,2,Validation")
    assert select_split(examples, "valid", "test") == examples[2:]


@pytest.mark.parametrize("spelling", ["\uff50\uff11", "p1\0", "p\u200b1"])
def test_a_patient_is_not_divided_by_what_cannot_be_seen(read, spelling):
    examples = read(f"path,label,group\nin/a.png,x,p1\nin/b.png,x,{spelling}")
    assert [example.group for example in examples] == ["p1", "p1"]


def test_a_repeated_row_counts_once_and_is_reported(read):
    skipped = []
    examples = read(CLEAN + "in/a.png,na,007,train", on_skip=lambda _, why: skipped.append(why))
    assert (len(examples), skipped) == (2, ["line 4 repeats line 2"])


def test_spellings_merge_and_empty_groups_stay_apart(read):
    examples = read("path,label,group\nin/a.png,No  Mass,P1\nin/b.png,no mass,p1\nin/c.png,no mass")
    assert [(e.label, e.group) for e in examples] == [("no mass", g) for g in ("P1", "P1", None)]


def test_a_group_in_two_splits_is_refused_without_naming_it(read):
    with pytest.raises(InputError, match=r"line 2 \(train\) and line 3 \(test\)") as caught:
        read("path,label,group,split\nin/a.png,x,MRN77,train\nin/b.png,x,mrn77,test")
    assert "mrn77" not in str(caught.value).lower()


def test_patient_ids_fill_in_missing_groups(read, tmp_path):
    for name, patient in {"1": "A", "2": "A", "3": "B", "4": ""}.items():
        dicom(tmp_path / name, patient)
    examples = read("path,label,group\n1,x,given\n2,x,\n3,x,\n4,x,")
    assert [e.group for e in examples] == ["given", "given", "B", None]


def test_a_patient_in_two_split_folders_is_refused(tmp_path):
    dicom(tmp_path / "train/x/1.dcm", "MRN77")
    dicom(tmp_path / "test/x/2.dcm", "MRN77")
    with pytest.raises(InputError, match=r"test/x/2\.dcm .* train/x/1\.dcm") as caught:
        read_examples(tmp_path)
    assert "MRN77" not in str(caught.value)


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        (["x/deep/1.png", "y/2.png"], [None, None]),
        (["Testing/x/1.png", "Training/y/2.png"], ["test", "train"]),
        (["external/x/1.png", "train/y/2.png"], ["external", "train"]),
        (["x/test/1.png", "y/train/2.png"], ["test", "train"]),
    ],
)
def test_folder_layouts(tmp_path, files, splits):
    touch(tmp_path, *files, "loose.png", ".DS_Store")
    skipped = []
    examples = read_examples(tmp_path, lambda path, _: skipped.append(path.name))
    assert [(e.label, e.split) for e in examples] == list(zip("xy", splits, strict=True))
    assert sorted(skipped) == [".DS_Store", "loose.png"]


def test_a_folder_without_classes_gets_one_line(tmp_path):
    touch(tmp_path, "1.png", "2.png")
    with pytest.raises(InputError, match="put them in class folders"):
        read_examples(tmp_path, lambda path, why: pytest.fail(why))


def test_split_folders_are_not_taken_for_classes(tmp_path):
    touch(tmp_path, "train/1.png", "test/2.png")
    with pytest.raises(InputError, match="not in both a split and a class"):
        read_examples(tmp_path)


def test_select_split(read):
    train, test = read(CLEAN)
    assert select_split([train, test], None, "test") == [test]
    assert select_split([train, test], "Train", "test") == [train]
    assert select_split([train], None, "test") == [train]
    with pytest.raises(InputError, match="pass --split with one of 'test', 'train'"):
        select_split([train, test], None, "calibration")
    with pytest.raises(InputError, match="leave out --split"):
        select_split(read("path,label\nin/a.png,x"), "test", "test")


def test_class_indices(read):
    assert class_indices(read(CLEAN), ["007", "na"]).tolist() == [1, 0]
    with pytest.raises(InputError, match="no class '007'"):
        class_indices(read(CLEAN), ["7", "na"])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(*[st.text('ab1é,;\t"| \n').map("x{}x".format)] * 2), max_size=4),
    st.sampled_from(",;\t|"),
)
def test_any_written_table_is_read_back(tmp_path_factory, rows, separator):
    file = tmp_path_factory.getbasetemp() / "table.csv"
    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, delimiter=separator).writerows([("path", "label"), *rows])
    assert [
        tuple(row.values())
        for row in read_table(file, {"path": ["path"], "label": ["label"]}).rows.values()
    ] == rows
