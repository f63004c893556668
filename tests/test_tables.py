import pytest

from inkml.io.tables import read_fields
from inkml.records import InputError, Zone

HEADER = "field,x0,y0,x1,y1\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "payee,0,0.125,0.7,1\n",
        "Cheque zones\r\n\r\nY1;X1;Y0;X0;Field\r\n1;0,7;0,125;0;payee\r\n;;;;\r\n",
        HEADER + 'payee,0%,"12,5 %",70%,100%\n',
        HEADER + "payee,0.0e+00,1.25E-01,.7,1.\nPAYEE ,0,0.125,0.7,1\n",
    ],
)
def test_fields_as_people_save_them(tmp_path, text):
    (tmp_path / "f.csv").write_text(text)
    assert read_fields(tmp_path / "f.csv") == [Zone("payee", 0, 0.125, 0.7, 1)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("payee,10,20,70,30", "x0 is 10.*percentage by 100"),
        ("payee,0,0,1,480", "y1 is 480.*pixels by the height"),
        ("payee,-0.1,0,1,1", "from 0 to 1"),
        ("payee,0.7,0.1,0.2,0.3", "x0 must be the smaller"),
        ("payee,0.1,0.3,0.2,0.3", "y0 must be the smaller"),
        ("payee,0,1,0,2,0,7,0,3", "decimal comma"),
        ("payee,0,nan,1,1", "y0 is 'nan'"),
        ("payee,0,0,1", "y1 is ''"),
        (",0,0,1,1", "field is empty"),
    ],
)
def test_mistaken_fields_are_named(tmp_path, row, cause):
    (tmp_path / "f.csv").write_text(HEADER + row)
    with pytest.raises(InputError, match=f"f.csv: line 2: .*{cause}"):
        read_fields(tmp_path / "f.csv")
