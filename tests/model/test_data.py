import numpy as np
import pytest

from harness import Experiment, InputError, check, run
from harness.model.data import read_data
from harness.model.system import System

ROWS = [[1.5, -2, 3], [0.25, 4, -1], [7, 0.5, 2.125]]
CLEAN = "size,age,Price\n1.5,-2,3\n0.25,4,-1\n7,0.5,2.125\n"
BODY = CLEAN.partition("\n")[2]
SAVED = {
    "clean": CLEAN,
    "no header": BODY,
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": BODY.replace(",", "   "),
    "decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "empty rows and columns": "\n" + CLEAN.replace("\n", ",,\n,,,,\n"),
    "typed": CLEAN.replace(",", " , ").replace("-", "−").strip(),
    "a title": "House prices,,\n\n" + CLEAN,
    "an empty column between": CLEAN.replace(",", ",,"),
    "pandas": ",size,age,Price\n0,1.5,-2,3\n1,0.25,4,-1\n2,7,0.5,2.125\n",
    "pandas with no names": ",0,1,2\n0,1.5,-2,3\n1,0.25,4,-1\n2,7,0.5,2.125\n",
    "NumPy": "# size age Price\n" + BODY.replace(",", " "),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_file_as_people_save_it(tmp_path, form):
    (tmp_path / "d.CSV").write_bytes(SAVED[form].encode())
    assert read_data(tmp_path / "d.CSV", None).tolist() == ROWS


@pytest.mark.parametrize("target", ["SIZE", " size"])
def test_the_target_by_name(tmp_path, target):
    (tmp_path / "d.csv").write_text(CLEAN)
    assert read_data(tmp_path / "d.csv", target).tolist() == np.roll(ROWS, -1, axis=1).tolist()


def test_numpy_files_and_arrays(tmp_path):
    rows = np.array(ROWS)
    np.save(tmp_path / "d.npy", rows)
    np.savez(tmp_path / "d.npz", y=rows[:, 2], X=rows[:, :2])
    for data in (tmp_path / "d.npy", str(tmp_path / "d.npz"), (rows[:, :2], rows[:, 2]), rows):
        assert read_data(data, None).tolist() == ROWS
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(InputError, match="plain numbers"):
        read_data(tmp_path / "objects.npy", None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("a,b\n", "header and no rows"),
        (CLEAN.replace("4", ""), "line 3 has nothing in column 2"),
        (CLEAN.replace("4", "nan"), 'line 3 has "nan" in column 2'),
        (BODY.replace("1.5", "big"), 'line 1 has "big" in column 1'),
        (BODY.replace("-2", "big"), 'line 1 has "big" in column 2'),
        (CLEAN.replace("0.25", "#N/A"), 'line 3 has "#N/A" in column 1'),
        (BODY.replace("1.5", "#DIV/0!"), 'line 1 has "#DIV/0!" in column 1'),
        (CLEAN + "1,2\n", "line 5 has nothing in column 3"),
        ('a,b\n"1,500",2\n', "decimals or thousands"),
        ("a;b\n1.500;2,5\n", "decimals or thousands"),
        ("0,1\n0.5,0.25\n", "could be a header or data"),
        ("1\n2\n", "two or more numbers"),
    ],
)
def test_a_bad_or_ambiguous_file_names_its_cause(tmp_path, text, cause):
    (tmp_path / "d.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_data(tmp_path / "d.csv", None)


def test_many_rows_fit_in_memory():
    rows = np.random.default_rng(0).normal(size=(20_000, 5))
    result = check("E[gap] = Theta(1/n)", Experiment(loss="least_squares", data=rows, step="2/(n + 20)"))
    assert (result.verdict, result.engine) == ("supported", "exact")


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1)])
def test_logistic_regression_finds_its_own_minimiser(labels):
    """Three of four rows are positive, so the best logit is log 3."""
    data = [[1, labels[i > 0]] for i in range(4)]
    assert System(Experiment(loss="logistic", data=data, step=1)).minimizer == pytest.approx([np.log(3)])


@pytest.mark.parametrize(
    ("data", "cause"), [([[1, 1], [2, 1]], "give minimizer"), ([[1, 1], [2, 2], [3, 1]], "two classes")]
)
def test_logistic_regression_refuses_what_has_no_answer(data, cause):
    with pytest.raises(InputError, match=cause):
        run("gap", Experiment(loss="logistic", data=data, step=1))
