"""Label tables as people save them: every form must give the clean file's result."""

import json
import unicodedata

import openpyxl
import pytest

from medlit.core.errors import expect_failure
from medlit.datasets import tables
from medlit.datasets.columns import TableOptions
from medlit.datasets.layouts import label_folder

FILES = ["img/001.png", "img/002.png", "img/café.PNG", "img/004.nii.gz", "img/005.png"]
HEADER = "file,label,patient,split\n"
BODY = (
    "img/001.png,None,007,train\nimg/002.png,None,007,train\nimg/café.PNG,NA,7,val\n"
    "img/004.nii.gz,None,p8,test\nimg/005.png,NA,p8,test\n"
)
CLEAN = HEADER + BODY
ROWS = [line.split(",") for line in BODY.splitlines()]


def read(folder, text=None, files=FILES, **options):
    if text is not None:
        (folder / "labels.csv").write_bytes(text.encode())
    rows, _ = label_folder(folder, files, TableOptions(**options))
    return sorted(rows[["file", "label", "group", "split"]].to_numpy().tolist())


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Labels, by patient, file 2, of 3, final\n\n" + CLEAN.replace(",", ";"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "spaces": CLEAN.replace(",", " ,\xa0"),
    "quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "header spelling": "File Name,DX,Patient_ID,Subset\n" + BODY,
    "repeated header and rows": CLEAN + CLEAN,
    "label case": CLEAN.replace("None", "NONE", 1),
    "patient case": CLEAN.replace("p8", "P8", 1),
    "split spelling": CLEAN.replace("train", "Training").replace("val", "Validation").replace("test", "TEST"),
    "windows paths": CLEAN.replace("img/", "C:\\Users\\Ann\\IMG\\"),
    "bare names": CLEAN.replace("img/", "").replace(".png", "").replace(".PNG", "").replace(".nii.gz", ""),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "row order": HEADER + "\n".join(BODY.splitlines()[::-1]),
    "index column": "," + HEADER + "".join(f"{n},{line}\n" for n, line in enumerate(BODY.splitlines())),
    "vague file column": CLEAN.replace("file", "id"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == sorted(ROWS)


def test_workbook_keeps_the_zeros_that_it_shows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this study"])
    sheet = book.create_sheet("cases")
    for row in [["A title"], [], ["Image", "Class", "Patient"], [1, 0, 7], [2, 1.0, "007"], ["005", "NA", 7]]:
        sheet.append(row)
    for cell in ("A4", "A5", "C4"):
        sheet[cell].number_format = "000"
    book.save(tmp_path / "labels.XLSX")
    (tmp_path / "~$labels.xlsx").write_bytes(b"lock")
    expected = [["img/001.png", "0", "007"], ["img/002.png", "1", "007"], ["img/005.png", "NA", "7"]]
    assert [row[:3] for row in read(tmp_path)] == expected


def test_patient_outranks_lesion_and_options_outrank_names(tmp_path):
    text = "file,lesion_id,patient,label,group\n001,a,p,x,ill\n002,b,p,y,well\n"
    assert [row[1:3] for row in read(tmp_path, text)] == [["x", "p"], ["y", "p"]]
    assert [row[1:3] for row in read(tmp_path, label_col="Group", group_col="lesion id")] == [
        ["ill", "a"],
        ["well", "b"],
    ]
    assert [row[2] for row in read(tmp_path, "file,group\n001,ill\n002,well\n", label_col="group")] == ["", ""]


def test_class_name_is_preferred_to_its_number(tmp_path):
    assert [row[1] for row in read(tmp_path, "file,class,label\n001,0,cyst\n002,1,stone\n")] == ["cyst", "stone"]


def test_one_hot_tables_for_each_split_and_a_table_of_lesions(tmp_path):
    (tmp_path / "Task3_Training_Truth.csv").write_text("image,MEL,NV\n001,1.0,0.0\n002,0.0,1.0\n")
    (tmp_path / "Task3_Test_Truth.csv").write_text("image,MEL,NV\n005,0.0,1.0\n")
    (tmp_path / "groupings.csv").write_text("image,lesion_id\n001,a\n002,a\n")
    assert [row[1:] for row in read(tmp_path)] == [["MEL", "a", "train"], ["NV", "a", "train"], ["NV", "", "test"]]


def test_json_records_and_one_name_in_two_folders(tmp_path):
    for label, split in enumerate(["train", "test"]):
        (tmp_path / f"{split}.json").write_text(json.dumps([{"label": label, "name": "1.jpg"}]))
    rows = read(tmp_path, files=["test/1.jpg", "train/1.jpg"])
    assert rows == [["test/1.jpg", "1", "", "test"], ["train/1.jpg", "0", "", "train"]]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (CLEAN + "img/001.png,NA,007,train\n", {}, "more than one label: 'None' (labels.csv, row 2) and 'NA'"),
        (CLEAN + "img/001.png,None,007,test\n", {}, "more than one split"),
        (CLEAN.replace("img/001", "other/001"), {}, "row 2: no image 'other/001.png'"),
        (
            CLEAN.replace("001", "1").replace(",NA,7", ",,7"),
            {},
            "'img/1.png'\n  labels.csv, row 4: 'img/café.PNG' has no",
        ),
        (CLEAN.replace("val", "maybe"), {}, "row 4: the split 'maybe'"),
        (CLEAN.replace("NA,7", "cyst, left,7"), {}, "more cells than its header"),
        (CLEAN.replace("NA,7", '"NA,7'), {}, "stray quotation mark"),
        (CLEAN.replace("label", "reading"), {}, "'reading', 'patient', 'split'; choose with --label-col"),
        (CLEAN, {"group_col": "mrn"}, "no column 'mrn'"),
        (CLEAN, {"labels": "lost.csv"}, "lost.csv does not exist"),
        (HEADER, {"labels": "labels.csv"}, "no table with a header and rows"),
        ("file,label,dx\n001,a,a\n002,a,b\n", {}, "Choose one with --label-col"),
        ("file,label,label\n001,a,a\n002,a,b\n", {"label_col": "label"}, "could each hold the label"),
        ("file,a,b\n001,1,1\n002,0,1\n", {}, "choose with --label-col"),
    ],
)
def test_refusals(tmp_path, text, options, words):
    with expect_failure(words):
        read(tmp_path, text, **options)


def test_an_ambiguous_name_is_refused(tmp_path):
    with expect_failure("'1' could be a/1.png or b/1.png"):
        read(tmp_path, "file,label\n1,x\n", files=["a/1.png", "b/1.png"])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [("a.csv", CLEAN.encode("utf-16"), "not UTF-8"), ("a.xlsx", b"PK", "cannot be read"), ("a.xls", b"x", "as .xlsx")],
)
def test_unreadable_tables(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with expect_failure(words):
        read(tmp_path)


def test_row_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 4)
    with expect_failure("more than 4 rows"):
        read(tmp_path, CLEAN)


def test_a_table_of_patients_is_never_passed_over_in_silence(tmp_path):
    (tmp_path / "people.csv").write_text("patient,age\np1,60\n")
    with expect_failure("people.csv has no column that is plainly the file"):
        read(tmp_path, "file,label\n001,a\n")
    _, notes = label_folder(tmp_path, FILES, TableOptions(labels="labels.csv"))
    assert "people.csv has a column for the group, which is not used." in notes
    assert any("are not used: 4" in note for note in notes)
