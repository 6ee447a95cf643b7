import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bayesnet as bn

CANONICAL_CSV = "subject,age,site\n007,23.5,Zürich\n1e3,31.25,Oslo\n12,,Oslo\n"
EXPECTED = pd.DataFrame(
    {
        "subject": ["007", "1e3", "12"],
        "age": [23.5, 31.25, np.nan],
        "site": ["Zürich", "Oslo", "Oslo"],
    }
)
CONTENT_BY_FORMAT = {
    "clean": CANONICAL_CSV,
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "semicolons and decimal commas": CANONICAL_CSV.replace(",", ";").replace(".", ","),
    "spaces": CANONICAL_CSV.replace(",,", ",NA,").replace(",", "   "),
    "windows": CANONICAL_CSV.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": CANONICAL_CSV.replace(",", "\t").encode("utf-16"),
    "byte-order mark": CANONICAL_CSV.encode("utf-8-sig"),
    "old mac": CANONICAL_CSV.replace("\n", "\r"),
    "title": "Cohort one, second wave\n\n" + CANONICAL_CSV,
    "padded title": "Cohort,,\nExported,today,\n,,\n" + CANONICAL_CSV + ",,\n",
    "comments": "# by hand, today, twice\n" + CANONICAL_CSV + "# end\n",
    "hash header": "#" + CANONICAL_CSV,
    "empty rows": CANONICAL_CSV.replace("\n", "\n\n  \n"),
    "trailing separator": CANONICAL_CSV.replace("\n", ",\n"),
    "quotes and blanks": CANONICAL_CSV.replace("Oslo", '"Oslo"').replace(",", ", "),
    "n/a": CANONICAL_CSV.replace(",,", ",n/a,"),
}


def write_and_read_table(tmp_path, content, name="table.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return bn.read_table(tmp_path / name, **options)


@pytest.mark.parametrize("format_name", CONTENT_BY_FORMAT)
def test_read_table_is_invariant_to_text_format(tmp_path, format_name):
    pd.testing.assert_frame_equal(
        write_and_read_table(tmp_path, CONTENT_BY_FORMAT[format_name]), EXPECTED
    )


def test_read_table_decompresses_gzip(tmp_path):
    pd.testing.assert_frame_equal(
        write_and_read_table(tmp_path, gzip.compress(CANONICAL_CSV.encode()), "t.CSV.gz"), EXPECTED
    )


def test_read_table_keeps_named_id_column_as_text(tmp_path):
    assert list(write_and_read_table(tmp_path, "code,x\n1.10,1\n1.1,2\n", subject="Code").code) == [
        "1.10",
        "1.1",
    ]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "2"], [1234.5, 2]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\u00a0234,5", "\u22122"], [1234.5, -2]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,234", "2,345"], ["1,234", "2,345"]),  # ambiguous, so it remains text
        (["1_000", "2"], ["1_000", "2"]),
    ],
)
def test_read_table_parses_locale_number_formats(tmp_path, cells, expected):
    assert list(write_and_read_table(tmp_path, f"id;x\na;{cells[0]}\nb;{cells[1]}\n").x) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("subject,age\n", "no rows"),
        (CANONICAL_CSV + "13,40\n", "line 5 has 2 values where 3"),
        (CANONICAL_CSV + "13,40,5,Oslo\n", "line 5 has 4 values where 3"),
        (CANONICAL_CSV + '13,40,"Oslo\n14,41,Oslo\n', "quotation"),
        ("subject,age,age\n1,2,3\n", "two columns named 'age'"),
        (bytes(range(256)) + bytes(9), "not text"),
    ],
)
def test_malformed_table_error_names_file_and_cause(tmp_path, content, message):
    with pytest.raises(bn.InputError, match=rf"table\.csv.*{message}"):
        write_and_read_table(tmp_path, content)


def test_read_table_selects_worksheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("cohort")
    for row in [
        ["Cohort one"],
        [],
        ["subject", "age", "site"],
        [7, 23.5, "Zürich"],
        ["1e3", 31.25, "Oslo"],
        [12, None, "Oslo"],
    ]:
        sheet.append([None, *row])
    sheet["B4"].number_format = "000"
    path = tmp_path / "table.xlsx"
    workbook.save(path)
    pd.testing.assert_frame_equal(bn.read_table(path), EXPECTED)
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(bn.InputError, match="'cohort', 'cohort Copy'.*sheet"):
        bn.read_table(path)
    pd.testing.assert_frame_equal(bn.read_table(path, sheet="cohort"), EXPECTED)


def test_minus_nine_is_missing_only_in_plink_tables(tmp_path):
    table = write_and_read_table(
        tmp_path, "FID IID age x\n01 a -9 -9\n02 b 30 -8.5\n", "covariates.cov"
    )
    assert list(table.FID) == ["01", "02"] and table.age.isna()[0] and table.x[0] == -9
    assert write_and_read_table(tmp_path, "subject,x\na,-9\nb,3\n").x[0] == -9
