import numpy as np
import pandas as pd
import pytest

from ratecheck import Experiment, InputError, check, run
from ratecheck.model.build import read_system
from ratecheck.model.data.columns import read_data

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
    "R": '"size","age","Price"\n"4",1.5,-2,3\n"9",0.25,4,-1\n"7",7,0.5,2.125\n',
    "R with spaces": "size age Price\n1 1.5 -2 3\n2 0.25 4 -1\n3 7 0.5 2.125\n",
    "an index saved twice": ",Unnamed: 0,a,b,c\n0,0,1.5,-2,3\n1,1,0.25,4,-1\n2,2,7,0.5,2.125\n",
    "a title with a comma": "Houses, by size\nin euros\n" + CLEAN,
    "one name twice": CLEAN.replace("age", "size"),
    "padded": "  " + CLEAN.replace(",", "  ").replace("\n", " \n  "),
}
HOUSES = 'Id,town,size,age,Price\n1,"Ayr, North",1.5,-2,3\n2,,0.25,4,-1\n3,"a\nb",7,0.5,2.125\n'
LIBSVM = "# a comment\n3 1:1.5 2:-2\n-1 1:0.25 2:4 # another\n\n2.125 1:7 2:.5\n"
COUNTED = "".join(f"{i},{i % 3}.5,{i % 4}\n" for i in range(1, 13))


@pytest.fixture
def read(tmp_path):
    def read(text, two_classes=False, **keys):
        (tmp_path / "d.CSV").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_data(Experiment(data=tmp_path / "d.CSV", **keys), two_classes)

    return read


def rows_of(data, **keys):
    return read_data(Experiment(data=data, **keys)).rows.tolist()


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_file_as_people_save_it(read, form):
    assert read(SAVED[form]).rows.tolist() == ROWS


@pytest.mark.parametrize("mark", [".", ","])
def test_numbers_keep_their_bits_over_many_blocks(read, mark):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(70_000, 2)) * 10.0 ** rng.integers(-300, 300, (70_000, 2))).tolist()
    text = "".join(f"{a!r};{b:.25e}\n" for a, b in rows).replace(".", mark)
    assert read(text).rows.tolist() == rows
    with pytest.raises(InputError, match='line 70001 has "x" in column 2'):
        read(text + "1;x\n")


@pytest.mark.parametrize("target", ["SIZE", " size", 1, "1", "column 1"])
def test_the_target_by_name_or_number(read, target):
    found = read(CLEAN, target_column=target)
    assert found.rows.tolist() == np.roll(ROWS, -1, axis=1).tolist()
    assert (found.features, found.target, found.classes) == (("age", "Price"), "size", None)


@pytest.mark.parametrize("features", ["size, age", "3..4", "size..age", ["size", 4], (3, "4")])
def test_features_leave_out_other_columns(read, features):
    assert read(HOUSES, features=features).rows.tolist() == ROWS


def test_features_keep_their_order_and_are_numbered_without_a_header(read):
    found = read(BODY, features=[3, 1], target_column=2)
    assert (found.rows[0].tolist(), found.features, found.target) == ([3, 1.5, -2], ("3", "1"), "2")


@pytest.mark.parametrize(
    ("text", "keys", "rows"),
    [
        ("0,1\n0.5,0.25\n", {"header": True}, [[0.5, 0.25]]),
        ("0,1\n0.5,0.25\n", {"header": False}, [[0, 1], [0.5, 0.25]]),
        (",0,1\n1,3,0\n4,1,0\n", {"header": True}, [[3, 0], [1, 0]]),
        ("2019,2020\n5,6\n", {"header": True, "target_column": 2019}, [[6, 5]]),
        ("a;y\n1,200;3\n950;2\n", {"decimal": "."}, [[1200, 3], [950, 2]]),
        ("a;y\n1,200;3\n950;2\n", {"decimal": ","}, [[1.2, 3], [950, 2]]),
        ("1.200.000,5;2,5\n", {"decimal": ","}, [[1200000.5, 2.5]]),
        ("1,5 2,5\n", {"decimal": ","}, [[1.5, 2.5]]),
        ('"1,200.5",2\n', {"decimal": "."}, [[1200.5, 2]]),
        ('a,y\n"1,200","2,5"\n', {}, [[1.2, 2.5]]),
        ("day;a;y\n1.2.2024;1,5;2\n", {"features": "a"}, [[1.5, 2]]),
        ("1.200\t3\n9.500\t2\n", {}, [[1.2, 3], [9.5, 2]]),
        ("1,2,3\n4,5,6\n", {}, [[1, 2, 3], [4, 5, 6]]),
        ("0,1\n1,3.5\n2,5\n", {}, [[0, 1], [1, 3.5], [2, 5]]),
        ("a,y,z\n1,2,\n3,4,u\n", {"features": "a", "target_column": "y"}, [[1, 2], [3, 4]]),
        ("Id,y\n1,5\n2,7\n", {"features": "Id"}, [[1, 5], [2, 7]]),
    ],
)
def test_what_the_keys_or_the_file_settle(read, text, keys, rows):
    assert read(text, **keys).rows.tolist() == rows


def test_a_long_empty_row_far_down_is_skipped(read):
    assert read("a,y\n" + "1,2\n" * 30_000 + ",,,,,\n").rows.shape == (30_000, 2)


def test_a_count_is_a_feature_if_its_name_says_so(read):
    assert read("x,z,y\n" + COUNTED).features == ("x", "z")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("a,b\n", "header and no rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("4", ""), "line 3 has nothing in column 2"),
        (CLEAN.replace("4", "nan"), 'line 3 has "nan" in column 2'),
        (CLEAN.replace("4", "1e999"), 'line 3 has "(1e999|inf)" in column 2'),
        (CLEAN.replace("4", "4_1"), 'line 3 has "4_1" in column 2'),
        (CLEAN.replace("4", "4%"), "no units"),
        (CLEAN.replace("4", '"4'), "line 3 leaves a quote open"),
        (BODY.replace("1.5", "big"), 'line 1 has "big" in column 1'),
        (BODY.replace("-2", "big"), 'line 1 has "big" in column 2'),
        (CLEAN.replace("0.25", "#N/A"), 'line 3 has "#N/A" in column 1'),
        (BODY.replace("1.5", "#DIV/0!"), 'line 1 has "#DIV/0!" in column 1'),
        ("NA,NA,NA\n" + BODY, 'line 1 has "NA" in column 1'),
        (CLEAN + "1,2\n", "line 5 has nothing in column 3"),
        (CLEAN + "1,2,3,4\n", "line 5 has more cells"),
        (BODY + "1,2,3,4\n", "line 4 has more cells"),
        ("a,b\n" + BODY, "shorter than the rows"),
        ('a,b\n"1,500",2\n', "decimals or thousands; set decimal"),
        ("a;b\n1.500;2,5\n", "decimals or thousands; set decimal"),
        ("a;y\n1,200;3\n950;2\n12,500;7\n", "decimals or thousands; set decimal"),
        ("a;y\n1.200;3\n950;2\n", "decimals or thousands; set decimal"),
        ("0,1\n0.5,0.25\n", "header or data; set header"),
        ("0,1,2\n0.13,-0.13,1\n0.64,0.1,1\n", "header or data; set header"),
        ("1,2,3\n" + BODY, "header or data; set header"),
        ("2000,2005,2010\n" + BODY, "header or data; set header"),
        ("400,450,500\n" + BODY, "header or data; set header"),
        (",0,1\n1,3,0\n2,2,1\n4,1,0\n", "header or data; set header"),
        ("Id,a,y\n1,2,3\n2,5,1\n", r"column 1 \(Id\) seems only to number the rows.*features"),
        ("a,userId,y\n1,70,3\n2,51,1\n", "column 2 .* seems only to number the rows"),
        ("a,y,id\n5,2,1\n3,5,2\n", "column 3 .* seems only to number the rows.*target_column"),
        ("a\ty\n1.200\t3\n950\t2\n", "decimals or thousands; set decimal"),
        ("NA,cat\n1,dog\n", 'line 1 has "NA" in column 1'),
        (",a,y\nu,NA,NA\nv,1,2\n", 'line 2 has "NA" in column 2'),
        (COUNTED, "column 1 seems only to number the rows"),
        ("patient,z,y\n" + COUNTED, "seems only to number the rows"),
        (CLEAN + "8.75,2.5,4.125\n", "line 5 looks like a row of totals"),
        (",a,y\nu,1,2\nv,3,4\nMean,2,3\n", "line 4 looks like a row of totals"),
        (HOUSES, 'line 2 has "Ayr, North" in column 2 .*features'),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        ("a,y\n1,True\n2,False\n", 'line 2 has "True" in column 2'),
        pytest.param("a;y\n" + "1;2\n" * 30_000 + "1,200;3\n", "set decimal", id="a late comma"),
        pytest.param("a,y\n" + "1,2\n" * 30_000 + "\n1,2,3,4\n", "line 30003 has more", id="a late long row"),
        pytest.param("1," * 10_000 + "1\n", "over the limit of 10,000 columns", id="too wide"),
        ("1\n2\n", "two or more numbers"),
        (LIBSVM + "1 1:2 2:x\n", 'line 6 has "2:x" in column 3'),
        (LIBSVM + "1 2:2 1:1\n", 'line 6 has "1:1" in column 3'),
        (LIBSVM + "nan 1:2\n", 'line 6 has "nan" in column 1'),
        ("1 100000:1\n" * 400, "400 rows of 100,001 columns are over the limit"),
        ("1 99999999999:1\n", "over the limit"),
    ],
)
def test_a_bad_or_ambiguous_file_names_its_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        (CLEAN, {"features": "size, price"}, "features has the target"),
        (CLEAN, {"features": "size, 1"}, "twice"),
        (CLEAN, {"features": "sise"}, "did you mean 'size'"),
        (CLEAN, {"features": "1..9"}, "numbered 1 to 3"),
        (CLEAN, {"features": []}, "features must list"),
        (CLEAN, {"features": [1.5]}, "features must list"),
        (CLEAN, {"target_column": True}, "target_column must be"),
        (CLEAN, {"target_column": 0}, "numbered 1 to 3"),
        (CLEAN, {"header": "yes"}, "header must be"),
        (CLEAN, {"decimal": ";"}, "decimal must be"),
        ("a;y\n1.5;2\n", {"decimal": ","}, 'line 2 has "1.5"'),
        ("a;y\n0,500;2\n", {"decimal": "."}, 'line 2 has "0,500"'),
        ("a;y\n1,5.000;2\n", {"decimal": ","}, 'line 2 has "1,5.000"'),
        ("a,y,z\n1,2,\n3,4\n", {"features": "a", "target_column": "y"}, "line 3 is shorter"),
        ("a,a,y\n" + BODY, {"target_column": "a"}, '"column 1" or "column 2"'),
        ("0,1,2\n" + BODY, {"header": True, "target_column": 1}, '"column 1" or "column 2"'),
        ("town,2019,2020\nAyr,1.5,2\n", {"features": 2}, "set header"),
        (LIBSVM, {"header": False}, "header has no effect"),
        (LIBSVM, {"target_column": 1}, "target_column has no effect"),
    ],
)
def test_a_key_that_does_not_fit_is_refused(read, text, keys, cause):
    with pytest.raises(InputError, match=cause):
        read(text, **keys)


def test_libsvm_files(read):
    assert read(LIBSVM).rows.tolist() == ROWS
    assert read("1\n+1 3:2\n-1 qid:7 1:4\n").rows.tolist() == [[0, 0, 0, 1], [0, 0, 2, 1], [4, 0, 0, -1]]
    assert read("1 0:5\n2\t1:6\n").rows.tolist() == [[5, 0, 1], [0, 6, 2]]
    found = read("4 1:5 3:7\n2 2:6\n", two_classes=True, features="3, 1")
    assert (found.rows.tolist(), found.classes) == ([[7, 5, 1], [0, 0, -1]], ("2", "4"))


def test_numpy_files_and_arrays(tmp_path):
    rows = np.array(ROWS)
    np.save(tmp_path / "d.npy", rows)
    np.savez(tmp_path / "d.npz", y=rows[:, 2], X=rows[:, :2])
    for data in (tmp_path / "d.npy", str(tmp_path / "d.npz"), (rows[:, :2], rows[:, 2]), rows, ROWS):
        assert rows_of(data) == ROWS
        with pytest.raises(InputError, match="decimal has no effect"):
            rows_of(data, decimal=".")
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(InputError, match="plain numbers"):
        rows_of(tmp_path / "objects.npy")
    np.savez_compressed(tmp_path / "large.npz", np.zeros((1 << 22, 2)))
    with pytest.raises(InputError, match="unpacked, it is over the limit of 64 MB"):
        rows_of(tmp_path / "large.npz")


@pytest.mark.parametrize("data", [[], [[]], 3, [1, 2], [[1, 2], [3]], [[1, "2"]], [[1, None]], [[1, np.nan]]])
def test_rows_that_are_no_table_of_numbers(data):
    with pytest.raises(InputError, match="number"):
        rows_of(data)


def test_data_frames():
    frame = pd.DataFrame(ROWS, columns=["size", "age", "Price"]).assign(sold=["yes", "no", "yes"])
    assert rows_of(frame, features="size, age", target_column="price") == ROWS
    for data in (frame, (frame.iloc[:, :3], frame["sold"])):
        found = read_data(Experiment(data=data), two_classes=True)
        assert found.rows.tolist() == np.column_stack([ROWS, [1, -1, 1]]).tolist()
        assert (found.features, found.target) == (("size", "age", "Price"), "sold")


@pytest.mark.parametrize(
    ("labels", "targets", "classes"),
    [
        ("yes no yes", [1, -1, 1], ("no", "yes")),
        ("True False True", [1, -1, 1], ("False", "True")),
        ("10 9 10.0", [1, -1, 1], ("9", "10")),
        ("2 1 1", [1, -1, -1], ("1", "2")),
        ("1 0 0.0", [1, 0, 0], ("0", "1")),
        ("+1 -1 1", [1, -1, 1], ("-1", "1")),
    ],
)
def test_two_classes(read, labels, targets, classes):
    found = read("".join(f"0.5,{label}\n" for label in labels.split()), two_classes=True)
    assert (found.rows[:, 1].tolist(), found.classes) == (targets, classes)


@pytest.mark.parametrize("labels", ["a b c", "a a", "-1 0 1", "yes NA", "2 2"])
def test_other_targets_are_not_two_classes(read, labels):
    with pytest.raises(InputError, match="two classes"):
        read("a,y\n" + "".join(f"0.5,{label}\n" for label in labels.split()), two_classes=True)


def test_a_file_is_read_again_only_when_it_changes(tmp_path):
    experiment = Experiment(data=tmp_path / "d.csv")
    experiment.data.write_text("5,2\n")
    assert read_data(experiment) is read_data(experiment)
    experiment.data.write_text("5,2.5\n")
    assert read_data(experiment).rows.tolist() == [[5, 2.5]]


def test_many_rows_fit_in_memory():
    rows = np.random.default_rng(0).normal(size=(20_000, 5))
    result = check("E[gap] = Theta(1/n)", Experiment(loss="least_squares", data=rows, step="2/(n + 20)"))
    assert (result.verdict, result.engine) == ("supported", "exact")


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1)])
def test_logistic_regression_finds_its_own_minimiser(labels):
    """Three of four rows are positive, so the best logit is log 3."""
    data = [[1, labels[i > 0]] for i in range(4)]
    system = read_system(Experiment(loss="logistic", data=data, step=1))
    assert system.objective.minimizer == pytest.approx([np.log(3)])


@pytest.mark.parametrize(
    ("data", "cause"), [([[1, 1], [2, 1]], "give minimizer"), ([[1, 1], [2, 2], [3, 3]], "two classes")]
)
def test_logistic_regression_refuses_what_has_no_answer(data, cause):
    with pytest.raises(InputError, match=cause):
        run("gap", Experiment(loss="logistic", data=data, step=1))
