import gzip
import http.server
import io
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurolingua.neurodata import vectors as module
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.vectors import read_vectors

TEXT = b"dog 1 2.5 -3e-2\ncat 4 5 6\n"
MATRIX = np.float32([[1, 2.5, -0.03], [4, 5, 6]])


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("NEUROLINGUA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.fixture
def write(tmp_path):
    def write(data, name="vectors.txt"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


@pytest.fixture
def server(monkeypatch):
    """Stand in for GloVe's host, on loopback."""
    members = {f"glove.6B.{n}d.txt": b"the" + b" 0.5" * n + b"\n" for n in (50, 300)}
    state = SimpleNamespace(status=200, body=zipped(members), n_requests=0)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.n_requests += 1
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(state.body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(module, "GLOVE_URL", f"http://127.0.0.1:{host.server_port}/g.zip")
        yield state
        host.shutdown()


@pytest.mark.parametrize(
    "name", ["common-3091.50d.txt", "glove.6B.300d.sample.txt.gz", "pereira-180.300d.txt"]
)
def test_real_files_equal_a_plain_parse(real_data, name):
    path = real_data / "glove" / name
    with (gzip.open if name.endswith(".gz") else open)(path, "rt", encoding="utf-8") as file:
        rows = [line.split() for line in file]
    vectors = read_vectors(path)
    assert vectors.words == tuple(row[0] for row in rows)
    expected = np.float32([[float(value) for value in row[1:]] for row in rows])
    np.testing.assert_array_equal(vectors.matrix, expected)


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        b"2 3\n" + TEXT.replace(b"\n", b" \n"),
        b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n\r\n"),
        TEXT.replace(b" ", b"\t").rstrip(),
    ],
)
@pytest.mark.parametrize("name", ["v.txt", "v.txt.GZ", "v.zip"])
def test_layouts_and_containers(write, data, name):
    packed = {
        "v.txt": data,
        "v.txt.GZ": gzip.compress(data),
        "v.zip": zipped({"v/": b"", "v/v.txt": data, "__MACOSX/v/._v.txt": b"\0"}),
    }
    vectors = read_vectors(write(packed[name], name))
    assert vectors.words == ("dog", "cat")
    np.testing.assert_array_equal(vectors.matrix, MATRIX)


ODD_WORDS = ["null", "nan", "NA", '"', "#", "3", "0.5", ". . .", "at a@b.c", "\x85", "1\xa01/2"]


@given(st.permutations(ODD_WORDS))
def test_odd_words_are_kept_on_any_line(write, words):
    text = "".join(f"{word} {row}.5 1\n" for row, word in enumerate(words))
    vectors = read_vectors(write(text.encode()))
    assert vectors.words == tuple(words)
    assert vectors.lookup(words)[:, 0].tolist() == [row + 0.5 for row in range(len(words))]


def test_lookup_never_invents_a_vector(write):
    vectors = read_vectors(write(TEXT + b"Cat 7 8 9\n"))
    assert vectors.lookup(["Cat", "CAT", "DOG"])[:, 0].tolist() == [7, 4, 1]
    assert vectors.lookup([]).shape == (0, 3)
    assert vectors.missing(["dogs", "dog", "dogs", "cat."]) == ["dogs", "cat."]
    with pytest.raises(InputError, match="no word vector for 'dogs'"):
        vectors.lookup(["dog", "dogs"])


def test_an_accent_is_found_whether_it_is_joined_to_its_letter_or_not(write):
    vectors = read_vectors(write("caf\u00e9 1 2\nnai\u0308ve 3 4\n".encode()))
    assert vectors.lookup(["Cafe\u0301", "na\u00efve"]).tolist() == [[1, 2], [3, 4]]


def test_a_repeated_word_keeps_its_first_vector(write, caplog):
    vectors = read_vectors(write(b"dog 1 2\n" + b"dog 3 4\n" * 3000 + b"cat 5 6\n"))
    assert (len(vectors), vectors.lookup(["dog", "cat"]).tolist()) == (2, [[1, 2], [5, 6]])
    assert "3000 lines repeat" in caplog.text


def test_members_are_chosen_by_name_or_dimension(write):
    path = write(zipped({"v/a.txt": TEXT, "v/b.txt": b"1 2\nx 1 2\n", "README": b"Hi"}), "v.zip")
    assert read_vectors(path, "a.txt").words == read_vectors(path, 3).words == ("dog", "cat")
    assert read_vectors(path, 2).words == ("x",)
    for member in (None, 7, "c.txt"):
        with pytest.raises(InputError, match=r"holds v/a\.txt, v/b\.txt, README"):
            read_vectors(path, member)
    with pytest.raises(InputError, match="not a zip"):
        read_vectors(write(TEXT), 3)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("v.txt", b"", "line 1"),
        ("v.txt", TEXT.replace(b"\n", b"\r"), "line 1"),
        ("v.csv", b"dog,1,2\n", "line 1"),
        ("v.txt", TEXT + b"\nowl 1 2", "line 4 is not a word and 3"),
        ("v.txt", TEXT + b"owl 0.1 0.2 0.3 0.4\n", "line 3"),
        ("v.txt", TEXT + b"owl 1 nan 3\n", "line 3"),
        ("v.txt", TEXT * 2000 + b"owl 1 x 3\n", "line 4001"),
        ("v.txt", b"3 3\n" + TEXT, "declares 3 words and has 2"),
        ("v.bin", b"1 3\ndog " + MATRIX[0].tobytes(), "line 2.*not binary"),
        ("v.gz", gzip.compress(TEXT)[:-6], "ended before"),
        ("v.zip", zipped({"v": TEXT}).replace(b"2.5", b"2.6"), "CRC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_and_leave_no_entry(write, root, name, data, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_vectors(write(data, name))
    assert not [path for path in root.glob("vectors/*") if path.is_dir()]


def test_a_token_that_is_not_utf8_costs_no_other_word(write, caplog):
    vectors = read_vectors(write(b"3 3\ncaf\xe9 7 8 9\n" + TEXT))
    np.testing.assert_array_equal(vectors.lookup(["dog", "cat"]), MATRIX)
    assert "caf" not in vectors
    assert "not UTF-8: caf" in caplog.text


def test_a_mapping_serves_as_a_file_does():
    vectors = read_vectors({"dog": MATRIX[0], "cat": MATRIX[1].tolist()})
    np.testing.assert_array_equal(vectors.lookup(["Dog", "cat"]), MATRIX)
    for wrong in ({}, {"a": [1, 2], "b": [1]}, {"a": [np.nan]}, {"a": "b"}, {"a": 1}):
        with pytest.raises(InputError, match="same number of finite values"):
            read_vectors(wrong)


def test_a_file_is_parsed_once_and_again_when_need_be(write, root, caplog):
    text = TEXT + b"dog 0 0 0\n"  # each parse warns of the repeat
    path = write(text)
    with ThreadPoolExecutor(4) as pool:
        assert all(isinstance(v.matrix, np.memmap) for v in pool.map(read_vectors, [path] * 4))
    assert caplog.text.count("repeat a word") == 1
    next(root.glob("vectors/*/matrix.f32")).write_bytes(b"cut")
    np.testing.assert_array_equal(read_vectors(path).matrix, MATRIX)
    assert read_vectors(write(text.replace(b"4", b"9"))).matrix[1, 0] == 9
    assert caplog.text.count("repeat a word") == 3


def test_glove_is_downloaded_once(server):
    assert read_vectors("glove.6B.300d").lookup(["the"]).shape == (1, 300)
    assert read_vectors("glove.6B.50d").lookup(["the"]).shape == (1, 50)
    with pytest.raises(InputError, match=r"one of glove\.6B\.50d"):
        read_vectors("glove.6B.30d")
    assert server.n_requests == 1


@pytest.mark.parametrize(("status", "n_bytes"), [(404, 0), (200, 500)])
def test_a_failed_download_is_not_kept(server, root, status, n_bytes):
    whole = server.body
    server.status, server.body = status, whole[:n_bytes]
    with pytest.raises(InputError, match="could not be downloaded"):
        read_vectors("glove.6B.50d")
    assert not list(root.glob("downloads/*.zip"))
    server.status, server.body = 200, whole
    assert "the" in read_vectors("glove.6B.50d")
